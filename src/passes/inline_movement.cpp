#include <algorithm>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// These end a chain of movements before its indices or its list of nodes grow without bound.
constexpr size_t kLargestInlinedBody = 160;
constexpr size_t kMostInlinedOrigins = 64;

bool is_free_to_repeat(const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || node.origins.size() > kMostInlinedOrigins) return false;
  if (as_movement(node) == nullptr && map->body.has_data()) return false;
  const std::vector<Expr> parts = post_order(map->body);
  const auto is_costly = [](const Expr& part) { return part.op() >= Op::Sqrt && part.op() <= Op::Atanh; };
  return parts.size() <= kLargestInlinedBody && std::ranges::none_of(parts, is_costly);
}

/// What `access`, a Load in `reader`, gives when `producer` is computed in its place.
Expr computed_in_place(Node& reader, const Node& producer, const Expr& access) {
  Expr body = producer.as<Map>()->body;
  if (const Expr* source = as_movement(producer)) {
    reader.inputs.push_back(producer.inputs[source->id()]);
    const auto indices = load_indices(*source);
    body = load(static_cast<int>(reader.inputs.size()) - 1, body.dtype(), {indices.begin(), indices.end()},
                load_guard(*source));
  }
  body = substitute_indices(body, load_indices(access));
  if (body.op() != Op::Load || as_movement(producer) == nullptr)
    return select(load_guard(access), body, like(body, 0));
  std::vector<Expr> operands = body.operands();
  operands[0] = load_guard(access) && operands[0];
  return with_operands(body, std::move(operands));
}

/// Matrix kernels read strided windows in place, so the views in front of one must stay views. By node.
std::vector<bool> views_before_matrix_work(const Graph& graph, const Uses& uses) {
  std::vector<bool> found(graph.nodes.size());
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    found[position] =
        is_view(graph, node) && std::ranges::any_of(uses.readers[node.outputs[0]], [&](int reader) {
          return found[reader] || is_matrix_work(graph.nodes[reader]);
        });
  }
  return found;
}

}  // namespace

void inline_movement(Graph& graph, const Concatenations& concatenations) {
  const Uses uses(graph);
  const std::vector<bool> feeds_matrix = views_before_matrix_work(graph, uses);
  std::vector<bool> repeatable(graph.nodes.size());
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    Node& node = graph.nodes[position];
    if (concatenations.is_whole(node.outputs[0])) continue;
    const bool stays_view = feeds_matrix[position];
    const auto is_inlined = [&](ValueId id) {
      const int producer = uses.producer[id];
      return producer >= 0 && repeatable[producer] && (!stays_view || is_view(graph, graph.nodes[producer]));
    };
    if (std::ranges::any_of(node.inputs, is_inlined)) {
      std::vector<int> origins;
      transform_expressions(node.operation, [&](const Expr& root) {
        return rewrite(root, [&](const Expr& expr) {
          if (expr.op() != Op::Load || !is_inlined(node.inputs[expr.id()])) return expr;
          const Node& producer = graph.nodes[uses.producer[node.inputs[expr.id()]]];
          origins.insert(origins.end(), producer.origins.begin(), producer.origins.end());
          return computed_in_place(node, producer, expr);
        });
      });
      merge_origins(node.origins, origins);
      compact_inputs(node);
    }
    repeatable[position] = is_free_to_repeat(node);
  }
}

}  // namespace ferrule::passes
