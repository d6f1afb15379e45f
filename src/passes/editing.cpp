#include "passes/editing.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"

namespace ferrule::passes {

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1), readers(graph.values.size()), is_output(graph.values.size()) {
  for (int position = 0; position < static_cast<int>(graph.nodes.size()); ++position) {
    for (const ValueId id : graph.nodes[position].outputs) producer[id] = position;
    for (const ValueId id : graph.nodes[position].inputs) {
      if (readers[id].empty() || readers[id].back() != position) readers[id].push_back(position);
    }
  }
  for (const ValueId id : graph.outputs) is_output[id] = true;
}

bool is_matrix_work(const Node& node) { return node.as<Conv>() != nullptr || node.as<MatMul>() != nullptr; }

const Expr* as_movement(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->body.op() != Op::Load) return nullptr;
  return std::ranges::any_of(map->body.operands(), &Expr::has_data) ? nullptr : &map->body;
}

bool is_view(const Graph& graph, const Node& node) {
  const Expr* source = as_movement(node);
  return source != nullptr && load_guard(*source).is_true() &&
         graph.values[node.inputs[source->id()]].dtype == graph.values[node.outputs[0]].dtype;
}

const Expr* as_lookup(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->body.op() != Op::Check || map->body.operand(0).op() != Op::Load) return nullptr;
  const Expr& access = map->body.operand(0);
  const auto reads_table = [&](const Expr& expr) {
    return expr.op() == Op::Load && expr.id() == access.id();
  };
  return load_guard(access) == map->body.operand(1) &&
                 std::ranges::none_of(post_order(access.operands()), reads_table)
             ? &access
             : nullptr;
}

Map copy_of(const Value& source) { return {load(0, source.dtype, indices_over(source.shape))}; }

ValueId add_copy(Graph& graph, ValueId source, DType dtype, Layout layout, std::vector<int> origins) {
  Value copy{.dtype = dtype, .shape = graph.values[source].shape, .layout = std::move(layout)};
  return graph.add_node(copy_of(graph.values[source]), {source}, std::move(copy), std::move(origins));
}

bool is_structural_input(const Node& node, size_t slot) {
  if (node.as<Scatter>() != nullptr) return slot == 0;
  return node.as<Map>() == nullptr && node.as<Reduce>() == nullptr;
}

void compact_inputs(Node& node) {
  std::vector<ValueId> inputs;
  std::unordered_map<ValueId, int> slots;
  for (size_t slot = 0; slot < node.inputs.size() && is_structural_input(node, slot); ++slot) {
    slots.emplace(node.inputs[slot], inputs.size());
    inputs.push_back(node.inputs[slot]);
  }
  std::vector<bool> loaded(node.inputs.size());
  for (const Expr& expr : post_order(expressions_of(node.operation))) {
    if (expr.op() == Op::Load) loaded[expr.id()] = true;
  }
  for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
    if (loaded[slot] && slots.emplace(node.inputs[slot], inputs.size()).second)
      inputs.push_back(node.inputs[slot]);
  }
  if (inputs == node.inputs) return;
  transform_expressions(node.operation, [&](const Expr& root) {
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load) return expr;
      const auto indices = load_indices(expr);
      return load(slots.at(node.inputs[expr.id()]), expr.dtype(), {indices.begin(), indices.end()},
                  load_guard(expr));
    });
  });
  node.inputs = std::move(inputs);
  // Merged slots can simplify loads away, as the condition of `select(c, x, x)`.
  compact_inputs(node);
}

void merge_origins(std::vector<int>& into, std::span<const int> more) {
  into.insert(into.end(), more.begin(), more.end());
  std::ranges::sort(into);
  into.erase(std::unique(into.begin(), into.end()), into.end());
}

Layout channels_last(int rank) {
  Layout order = axis_order({}, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace ferrule::passes
