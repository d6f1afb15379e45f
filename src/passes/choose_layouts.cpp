#include <algorithm>
#include <unordered_map>
#include <utility>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

std::vector<bool> values_fixed_row_major(const Graph& graph) {
  std::vector<bool> fixed;
  for (const Value& value : graph.values) fixed.push_back(value.constant.defined());
  for (const ValueId id : graph.inputs) fixed[id] = true;
  for (const ValueId id : graph.outputs) fixed[id] = true;
  for (const Node& node : graph.nodes) {
    if (node.as<Sort>() != nullptr || node.as<Prefix>() != nullptr)
      fixed[node.inputs[0]] = fixed[node.outputs[0]] = true;
  }
  return fixed;
}

/// Whether the node reads a channels-last value along its own channel axis.
bool follows_channels(const Graph& graph, const Node& node) {
  const int rank = graph.values[node.outputs[0]].rank();
  const auto is_channels_last = [&](ValueId id) {
    return graph.values[id].rank() == rank && !graph.values[id].layout.empty();
  };
  if (std::ranges::none_of(node.inputs, is_channels_last)) return false;
  return std::ranges::any_of(post_order(expressions_of(node.operation)), [&](const Expr& expr) {
    return expr.op() == Op::Load && is_channels_last(node.inputs[expr.id()]) &&
           uses_axis(load_indices(expr)[1], 1);
  });
}

}  // namespace

void choose_layouts(Graph& graph) {
  const std::vector<bool> fixed = values_fixed_row_major(graph);
  const auto put_channels_last = [&](ValueId id) {
    if (!fixed[id]) graph.values[id].layout = channels_last(graph.values[id].rank());
  };
  for (const Node& node : graph.nodes) {
    if (node.as<Conv>() != nullptr) put_channels_last(node.inputs[0]);
  }
  std::unordered_map<ValueId, ValueId> copies;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool is_conv = node.as<Conv>() != nullptr;
    if (is_conv && fixed[node.inputs[0]]) {
      const Value input = graph.values[node.inputs[0]];
      const auto [copy, is_new] = copies.try_emplace(node.inputs[0]);
      if (is_new)
        copy->second =
            add_copy(graph, node.inputs[0], input.dtype, channels_last(input.rank()), node.origins);
      node.inputs[0] = copy->second;
    }
    if (is_conv || follows_channels(graph, node)) put_channels_last(node.outputs[0]);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace ferrule::passes
