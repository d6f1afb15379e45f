// What lowerings build the graph with. It folds as it goes: small constants become constants, and arithmetic
// on shapes becomes expressions of the symbols, so neither makes a node.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "ir/graph.h"
#include "onnx/operand.h"
#include "support/error.h"

namespace ferrule::onnx {

/// What fills one "{}" of a message: a number, or a shape.
struct Detail {
  Detail(const Expr& value) : values{value} {}       // NOLINT(google-explicit-constructor)
  Detail(int64_t value) : values{Expr(value)} {}     // NOLINT(google-explicit-constructor)
  Detail(Shape shape) : values(std::move(shape)) {}  // NOLINT(google-explicit-constructor)

  std::vector<Expr> values;
};

/// Whether a shape has no elements, whatever its symbols are.
bool is_empty(const Shape& shape);

class Builder {
 public:
  using Formula = std::function<Expr(const Indices&)>;
  /// Takes the output's indices, then those of the reduction.
  using Term = std::function<Expr(const Indices&, const Indices&)>;

  /// One write of a scatter.
  struct Update {
    Indices target;
    Expr value;
    Expr guard = boolean(true);
  };

  /// A condition on the shapes of `inputs` that `assume` settled.
  struct Assumption {
    std::string node;
    std::vector<std::string> inputs;
  };

  /// `symbols` are those of the model's inputs. With `fold_all`, large constants are folded too. The
  /// assumption with the number `reversed_assumption`, if there is one, goes the other way.
  Builder(std::vector<SymbolInfo> symbols, bool fold_all, int reversed_assumption);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Operand input(const TensorInfo& info);
  Operand constant(Tensor tensor);
  /// A tensor of the given row-major elements.
  Operand tensor_of(DType dtype, const Dims& dims, const std::vector<Expr>& elements);
  Operand sequence(Operands items);

  // Nodes. Where no type is given, the result is stored in the type of its expression.
  Operand map(const Shape& shape, const Formula& formula);
  Operand map(DType dtype, const Shape& shape, const Formula& formula);
  Operand reduce(Combine combine, const Shape& shape, const Shape& extents, const Term& term);
  Operand scatter(const Operand& start, const Shape& extents, std::optional<Combine> combine,
                  const std::function<Update(const Indices&)>& update);
  /// A Conv, MatMul, Sort or Prefix, whose inputs obey the rules of ir/graph.h.
  Operand node(Operation operation, const Operands& inputs, DType dtype, const Shape& shape);

  // Sizes. An expression that "has data" here has loads at fixed places, and no indices.

  /// Fails now if `condition` cannot hold, and else makes the run fail where it does not.
  void require(const Expr& condition, std::string_view message, const std::vector<Detail>& details = {});
  /// `expr` less what earlier requirements have settled.
  Expr simplified(const Expr& expr) const;
  bool holds(const Expr& condition) const { return simplified(condition).is_true(); }
  /// Makes `expr` fit to be a dimension: it is required not to be negative, and a symbol stands for data.
  Expr size(const Expr& expr, std::optional<int64_t> typical = {});
  /// Requires two sizes to be equal, and gives the simpler one.
  Expr same_size(const Expr& a, const Expr& b, std::string_view message, const std::vector<Detail>& details);
  Shape broadcast(const Shape& a, const Shape& b);
  /// 0 where `from[axis]` is broadcast to its place in `to`, else 1. Requires that the two fit.
  Expr broadcast_step(const Shape& from, int axis, const Shape& to);
  /// Settles a condition that decides a rank as `usual`, and requires it to be so.
  bool assume(const Expr& condition, bool usual);
  const std::vector<Assumption>& assumptions() const { return assumptions_; }
  int64_t typical_value(const Expr& size) const;

  /// The value of an operand that decides a rank or an axis. May throw NeedsInputValues.
  const Tensor& value_of(const Operand& operand, std::string_view role);
  /// The same for a number. `role` completes "... must be known".
  int64_t value_of(const Expr& expr, std::string_view role);

  // Control flow. Bodies use outer operands freely.

  Operands branch(const Operand& condition, const std::function<Operands()>& then_body,
                  const std::function<Operands()>& else_body);
  /// Gives the next carried operands, then those to stack. It may be called several times.
  using LoopBody = std::function<Operands(const Expr& iteration, const Operands& carried)>;
  /// As ferrule::Loop: the last carried operands, then the stacks.
  Operands loop(const Expr& trips, const Operands& carried, bool conditional, const LoopBody& body);

  /// The ONNX node that new nodes and symbols belong to.
  void set_origin(int origin) { origin_ = origin; }
  int origin() const { return origin_; }
  int add_origin(Origin origin);
  /// Gives an operand its ONNX name, unless it has one.
  void name(const Operand& operand, std::string_view name);
  std::string describe(const Shape& shape) const;

  Model finish(const Operands& outputs, std::vector<std::string> output_names);

 private:
  /// A graph under construction: the model's, or a body.
  struct Scope {
    Graph graph;
    std::unordered_map<int, ValueId> value_by_operand;
    /// The outer operands that a body reads. They are not yet among its inputs.
    Operands captures;
    /// What is known to stand for an expression here: a truth value, or the symbol that was bound to it.
    std::unordered_map<Expr, Expr, ExprHash> facts;
    std::unordered_map<Expr, Expr, ExprHash> bindings;
    /// Symbols from this one on are bound inside.
    int first_symbol = 0;
  };
  struct Body;

  Operand new_operand(DType dtype, const Shape& shape);
  Operand new_value(DType dtype, const Shape& shape);
  ValueId materialize(const Operand& operand);
  Operand emit(Operation operation, Operands inputs, DType dtype, const Shape& shape);
  void number_loads(Operation& operation, Operands& inputs);
  void append(Operation operation, const Operands& inputs, const Operands& outputs);

  std::optional<Operand> fold_constants(const Operation& operation, const Operands& inputs, DType dtype,
                                        const Shape& shape);
  std::optional<Operand> fold_sizes(const Operation& operation, const Operands& inputs, DType dtype,
                                    const Shape& shape);
  Operand from_elements(DType dtype, const Dims& dims, std::vector<Expr> elements);

  Expr new_symbol(Bounds bounds, int64_t typical, Operands sources = {});
  Expr bind(const Expr& expr, Bounds bounds, int64_t typical);
  void learn(const Expr& condition);
  bool may_broadcast(const Expr& from, const Expr& to);
  Expr broadcast_size(const Expr& a, const Expr& b);
  [[noreturn]] void fail_unknown(Operands operands, const std::vector<Expr>& expressions,
                                 std::string_view role);

  Body build_body(const std::function<Operands()>& build);
  Operands join_branches(const Operand& condition, Body& then_body, Body& else_body);
  Operands close_loop(Loop loop, Body& body, const Operands& carried, const Operands& parameters);

  std::deque<OperandData> operands_;
  std::deque<Scope> scopes_;
  std::vector<SymbolInfo> symbols_;
  /// By symbol: the operands whose data decide it.
  std::vector<Operands> symbol_sources_;
  /// By symbol of the model's inputs: an input that has it as a size.
  std::vector<std::string> input_of_symbol_;
  std::vector<Assumption> assumptions_;
  int reversed_assumption_ = -1;
  /// Requirements on the inputs' sizes alone. They come first, so that they split no run of steps.
  std::vector<Node> first_nodes_;
  /// For the broadcast of sizes that may each be 1: those sizes.
  std::unordered_map<Expr, Shape, ExprHash> broadcast_parts_;
  std::unordered_map<Expr, std::unordered_map<Expr, bool, ExprHash>, ExprHash> may_broadcast_;
  std::vector<Origin> origins_;
  int origin_ = -1;
  bool fold_all_ = false;
  int64_t folded_bytes_ = 0;
};

}  // namespace ferrule::onnx
