#pragma once

#include <functional>

#include "onnx/builder.h"
#include "onnx/import.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// One use of an operator, as its lowering sees it. An accessor without a default fails if the input or
/// attribute is missing or of another kind.
struct Call {
  using Attributes = std::vector<std::pair<std::string_view, const AttributeProto*>>;

  const NodeProto& node;
  /// The version of the node's domain.
  int64_t opset;
  /// Undefined where an input is left out.
  Operands inputs;
  /// With a function's references resolved.
  Attributes attributes;
  /// The program that wrote the model.
  std::string_view producer;
  const Source& source;
  const Reporter& reporter;
  /// Lowers a subgraph of this node on the given inputs.
  std::function<Operands(const GraphProto&, const Operands&)> lower_graph;

  bool has_input(size_t i) const { return i < inputs.size() && inputs[i].defined(); }
  const Operand& input(size_t i) const;
  /// Fails unless the input has this rank.
  const Operand& input(size_t i, int rank) const;
  /// Undefined if it is left out.
  Operand optional_input(size_t i) const { return has_input(i) ? input(i) : Operand(); }
  /// All the inputs, of which there must be at least one, and of one type.
  const Operands& variadic_inputs() const;
  bool wants_output(size_t i) const { return i < node.outputs.size() && !node.outputs[i].empty(); }

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  /// An integer that must be at least 1.
  int64_t count(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  /// An integer that must be 0 or 1. Runtimes disagree on what others mean.
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, float otherwise) const;
  std::string_view text(std::string_view name) const;
  /// A text that must be one of `choices`, the first of which is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  const Dims& integers(std::string_view name) const;
  Dims integers(std::string_view name, const Dims& otherwise) const;
  // These two are empty if the attribute is missing.
  std::vector<float> reals(std::string_view name) const;
  Names texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  const GraphProto& graph(std::string_view name) const;

  /// A list that later opsets moved from an attribute to an input, if there is either. It decides a rank or
  /// an axis, so an input's value must be known.
  std::optional<Dims> known_integers(std::string_view name, size_t input_position) const;

 private:
  const AttributeProto* find(std::string_view name) const;
  const AttributeProto& get(std::string_view name, AttributeProto::Kind kind) const;
};

}  // namespace ferrule::onnx
