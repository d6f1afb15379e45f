#include <algorithm>
#include <utility>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// One block takes a strided reduction, or a dense one, of up to this length in about the time of a launch.
constexpr double kLongestStrided = 2048;
constexpr double kLongestDense = 32768;
/// From here on the results alone keep the GPU busy.
constexpr double kEnoughResults = 16384;
constexpr int64_t kChunk = 4096;

double typical_size(const Shape& shape, std::span<const int64_t> symbols) {
  double size = 1;
  for (const int64_t dim : evaluate_shape(shape, symbols)) size *= static_cast<double>(dim);
  return size;
}

/// The partial results get a new last axis, which lies outermost in memory.
void split_reduction(Graph& graph, Node& node, bool by_first_axis) {
  Reduce& reduce = std::get<Reduce>(node.operation);
  const Value output = graph.values[node.outputs[0]];
  const DType dtype = reduce.body.dtype();
  const int rank = output.rank();
  const Expr length = product(reduce.extents);
  const Expr parts = by_first_axis ? reduce.extents[0] : ceil_div(length, kChunk);

  Reduce first{reduce.combine, {reduce.extents.begin() + 1, reduce.extents.end()}, reduce.body};
  if (!by_first_axis) {
    const Expr position = index(rank, parts) * kChunk + index(rank + 1, kChunk);
    std::vector<Expr> at = indices_over(output.shape);
    for (const Expr& coordinate : unflatten_offset(position, reduce.extents)) at.push_back(coordinate);
    const Expr inside = less(position, length);
    first = {reduce.combine,
             {kChunk},
             select(inside, guarded(substitute_indices(reduce.body, at), inside),
                    neutral_element(reduce.combine, dtype))};
  }
  Value partial{.dtype = dtype, .shape = output.shape, .layout = axis_order(output.layout, rank)};
  partial.shape.push_back(parts);
  partial.layout.insert(by_first_axis ? partial.layout.begin() : partial.layout.end(), rank);
  node.inputs = {graph.add_node(first, node.inputs, partial, node.origins)};
  reduce = {reduce.combine, {parts}, copy_of(partial).body};
}

}  // namespace

void split_long_reductions(Graph& graph, std::span<const int64_t> typical_symbols) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* reduce = node.as<Reduce>();
    if (reduce != nullptr && !reduce->extents.empty()) {
      const bool is_strided =
          reduce->extents.size() > 1 && typical_size({reduce->extents[0]}, typical_symbols) > 8 &&
          std::ranges::any_of(node.inputs, [&](ValueId id) { return !graph.values[id].layout.empty(); });
      const double length = typical_size(reduce->extents, typical_symbols);
      const double results = typical_size(graph.values[node.outputs[0]].shape, typical_symbols);
      if (is_strided ? length > kLongestStrided && results < kEnoughResults
                     : length > kLongestDense && results < kEnoughResults / 64) {
        split_reduction(graph, node, is_strided);
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace ferrule::passes
