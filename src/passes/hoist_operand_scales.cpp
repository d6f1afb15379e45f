#include <utility>

#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// The factor, if the Map is a load times or over a float32 constant.
std::optional<double> constant_factor(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->body.dtype() != DType::F32) return std::nullopt;
  const Expr& body = map->body;
  if (body.op() != Op::Mul && body.op() != Op::Div) return std::nullopt;
  if (body.operand(0).op() != Op::Load || body.operand(1).op() != Op::Constant) return std::nullopt;
  const double factor = body.op() == Op::Mul ? body.operand(1).value().f : 1 / body.operand(1).value().f;
  // Within this range, neither the operand nor the result can leave that of its type for the change.
  return factor >= 1.0 / 256 && factor <= 1 ? std::optional(factor) : std::nullopt;
}

/// Removes the scaling behind an operand's views, and returns its factor; 1 if there is none.
double take_factor(Graph& graph, const Uses& uses, ValueId id) {
  std::vector<ValueId> chain;
  while (uses.producer[id] >= 0 && uses.readers[id].size() == 1 && !uses.is_output[id]) {
    Node& node = graph.nodes[uses.producer[id]];
    chain.push_back(id);
    if (const std::optional<double> factor = constant_factor(node)) {
      if (graph.values[node.inputs[0]].dtype != graph.values[id].dtype) break;
      node.operation = Map{node.as<Map>()->body.operand(0)};
      // These no longer equal the model's tensors.
      for (const ValueId changed : chain) graph.values[changed].name.clear();
      return *factor;
    }
    if (!is_view(graph, node)) break;
    id = node.inputs[0];
  }
  return 1;
}

}  // namespace

void hoist_operand_scales(Graph& graph) {
  const Uses uses(graph);
  std::vector<double> factors(graph.nodes.size(), 1);
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Node& node = graph.nodes[position];
    if (node.as<MatMul>() == nullptr || node.inputs[0] == node.inputs[1] ||
        graph.values[node.inputs[1]].constant.defined())
      continue;
    for (const ValueId operand : node.inputs) factors[position] *= take_factor(graph, uses, operand);
  }
  size_t position = 0;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const double factor = factors[position++];
    if (factor != 1) {
      const Value unscaled{.dtype = DType::F32, .shape = graph.values[node.outputs[0]].shape};
      node.inputs = {graph.add_node(node.operation, node.inputs, unscaled, node.origins)};
      node.operation = Map{copy_of(unscaled).body * constant(DType::F32, factor)};
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace ferrule::passes
