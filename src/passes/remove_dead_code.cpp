#include <algorithm>

#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// Whether the node matters even if nothing reads its outputs: it tests or binds symbols.
bool has_effect(const Node& node) {
  if (const auto* branch = node.as<If>()) return !branch->symbols.empty();
  if (const auto* loop = node.as<Loop>()) return !loop->symbols.empty();
  return node.is_control();
}

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId id : graph.outputs) needed[id] = true;
  std::vector<Node> kept;
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    Node& node = graph.nodes[position];
    if (!has_effect(node) && std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; }))
      continue;
    for (const ValueId id : node.inputs) needed[id] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (!needed[id]) graph.values[id].constant = {};
  }
}

}  // namespace ferrule::passes
