// The graph: a model in a few kinds of node, whatever operators it was written in.
//
// In a node's expressions, `load(slot, ...)` reads `inputs[slot]` with one index for each of its axes.
// Shapes and indices are always in ONNX's axis order; how a value lies in memory is its `layout`.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "expr/shape.h"
#include "schedule/schedule.h"

namespace ferrule {

using ValueId = int;

struct Value {
  /// The name of the ONNX tensor that it equals; empty for the inner values of a lowering.
  std::string name;
  /// As stored. The expression that produces it has `compute_type(dtype)`.
  DType dtype = DType::F32;
  Shape shape;
  /// Defined for a constant, which no node produces.
  Tensor constant = {};
  Layout layout = {};

  int rank() const { return static_cast<int>(shape.size()); }
};

/// Max and Min let NaN win, and on bool they are "any" and "all".
enum class Combine : uint8_t { Sum, Product, Max, Min };
std::string_view name_of(Combine combine);
Op combining_op(Combine combine, DType dtype);
/// The result of combining nothing.
Expr neutral_element(Combine combine, DType dtype);

/// output[i...] = body, over `indices_over(output shape)`.
struct Map {
  Expr body;
};

/// output[i...] = the combination of body over `indices_over(extents, output rank)`.
struct Reduce {
  Combine combine = Combine::Sum;
  Shape extents;
  Expr body;
};

/// Inputs: x [N, C, spatial...] and weights [K, C / groups, window...], of one type. No bias: that is a Map.
/// The output's shape implies the padding after each axis. Padding is zero, and sums are in the compute type,
/// which the inputs and the output share.
struct Conv {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<Expr> pads_before;
  int64_t groups = 1;
  /// Float32 operands may be rounded to TF32.
  bool allow_tf32 = false;
};

/// Inputs: a [batch..., M, K] and b [batch..., K, N], of one type and of the output's rank. A batch dimension
/// is the output's or the constant 1. Types are as for Conv. A transposition in front costs no copy.
struct MatMul {
  bool allow_tf32 = false;
};

/// The output starts as inputs[0]. Then, for each point of `indices_over(extents)` where `guard` holds,
/// output[target...] is replaced by `update`, or combined with it. Among several replacements of one element,
/// any may win.
struct Scatter {
  Shape extents;
  std::vector<Expr> target;
  Expr update;
  Expr guard;
  std::optional<Combine> combine;
};

/// The int64 positions that sort the input along its last axis. Stable; NaN is greater than every number.
struct Sort {
  bool descending = false;
};

/// The running combination of the input along its last axis, each element included.
struct Prefix {
  Combine combine = Combine::Sum;
};

struct Graph;
/// A body reads only its own inputs and constants. Symbols and origins are those of the whole model.
using If = BasicIf<std::shared_ptr<const Graph>>;
using Loop = BasicLoop<std::shared_ptr<const Graph>>;

/// BindSymbol, Require, If and Loop mean what they do in a schedule. The first two have no outputs.
using Operation =
    std::variant<Map, Reduce, Conv, MatMul, Scatter, Sort, Prefix, BindSymbol, Require, If, Loop>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Indices into Model::origins.
  std::vector<int> origins;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  /// Whether the host does it, between segments.
  bool is_control() const { return as<BindSymbol>() || as<Require>() || as<If>() || as<Loop>(); }
};

struct Graph {
  std::vector<Value> values;
  /// A node comes after those that produce its inputs and bind its symbols.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  /// May repeat a value, or name an input or a constant.
  std::vector<ValueId> outputs;

  ValueId add_value(Value value);
  ValueId add_constant(Tensor tensor, std::string name = {});
  /// Appends a node with one new output.
  ValueId add_node(Operation operation, std::vector<ValueId> node_inputs, Value output,
                   std::vector<int> origins = {});
};

/// An ONNX node.
struct Origin {
  /// Unique and never empty: a node without a name gets one from its operator and position.
  std::string name;
  std::string op_type;
  /// The super kernel that the node's metadata puts it in, and that one's options as text.
  std::string scope = {};
  std::string scope_options = {};
};

struct Model {
  /// Each dimension of its inputs is a constant or a lone symbol.
  Graph graph;
  /// One for each of the graph's outputs; its inputs go by their values' names.
  std::vector<std::string> output_names;
  std::vector<SymbolInfo> symbols;
  std::vector<Origin> origins;
};

/// The expressions in which a node loads its inputs.
std::vector<Expr> expressions_of(const Operation& operation);
void transform_expressions(Operation& operation, const std::function<Expr(const Expr&)>& transform);

/// Throws an internal error that names the first broken rule of this header.
void verify(const Model& model);

std::string to_string(const Model& model);

}  // namespace ferrule
