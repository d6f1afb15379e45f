#include <algorithm>
#include <optional>
#include <utility>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// These bound the work for each product.
constexpr int kMostViews = 32;
constexpr int64_t kLargestGroup = 256;

/// An operand as a view of the value at the start of its chain of views.
struct ViewChain {
  ValueId source = 0;
  std::vector<Expr> indices;
  std::vector<int> origins;
};

std::vector<Expr> each_substituted(std::span<const Expr> roots, std::span<const Expr> at) {
  std::vector<Expr> results;
  for (const Expr& root : roots) results.push_back(substitute_indices(root, at));
  return results;
}

ViewChain view_chain_of(const Graph& graph, const std::vector<Node>& nodes, const Uses& uses, ValueId id) {
  ViewChain chain{id, indices_over(graph.values[id].shape), {}};
  for (int views = 0; views < kMostViews; ++views) {
    const int producer = uses.producer[chain.source];
    if (producer < 0 || !is_view(graph, nodes[producer])) break;
    const Expr& access = *as_movement(nodes[producer]);
    chain.indices = each_substituted(load_indices(access), chain.indices);
    chain.source = nodes[producer].inputs[access.id()];
    merge_origins(chain.origins, nodes[producer].origins);
  }
  return chain;
}

/// A batch axis, taken as `count` groups of `size`.
struct HeadGroups {
  int axis = 0;
  int64_t count = 0;
  int64_t size = 0;

  Shape split(Shape shape, int64_t members) const {
    shape[axis] = count;
    shape.insert(shape.begin() + axis + 1, members);
    return shape;
  }

  /// The original coordinates of the elements of a split tensor.
  std::vector<Expr> joined_indices(const Shape& split_shape) const {
    std::vector<Expr> at = indices_over(split_shape);
    at[axis] = at[axis] * size + at[axis + 1];
    at.erase(at.begin() + axis + 1);
    return at;
  }

  std::vector<Expr> split_indices(const Shape& shape) const {
    std::vector<Expr> at = indices_over(shape);
    const Expr head = at[axis];
    at[axis] = floor_div(head, size);
    at.insert(at.begin() + axis + 1, floor_mod(head, size));
    return at;
  }
};

/// The largest groups within which the second operand repeats. One that is all alike is a plain broadcast.
std::optional<HeadGroups> find_head_groups(const Shape& first, const Shape& second, const ViewChain& chain) {
  for (int axis = 0; axis + 2 < std::ssize(second); ++axis) {
    const int64_t heads = second[axis].as_integer().value_or(0);
    const auto varies = [&](const Expr& at) { return uses_axis(at, axis); };
    if (first[axis] != second[axis] || std::ranges::none_of(chain.indices, varies)) continue;
    for (int64_t size = std::min(heads / 2, kLargestGroup); size > 1; --size) {
      if (heads % size != 0) continue;
      const HeadGroups groups{axis, heads / size, size};
      const auto read_by = [&](int64_t members) {
        return each_substituted(chain.indices, groups.joined_indices(groups.split(second, members)));
      };
      if (read_by(size) == read_by(1)) return groups;
    }
  }
  return std::nullopt;
}

ValueId add_view_at(Graph& graph, ValueId source, Shape shape, std::vector<Expr> at,
                    std::vector<int> origins) {
  const DType dtype = graph.values[source].dtype;
  return graph.add_node(Map{load(0, compute_type(dtype), std::move(at))}, {source},
                        {.dtype = dtype, .shape = std::move(shape)}, std::move(origins));
}

/// Appends the split product, and turns `product` into the view that joins its heads again.
void split_product(Graph& graph, Node& product, const ViewChain& chain, const HeadGroups& groups) {
  const Shape first = groups.split(graph.values[product.inputs[0]].shape, groups.size);
  const Shape second = groups.split(graph.values[product.inputs[1]].shape, 1);
  const std::vector<ValueId> operands = {
      add_view_at(graph, product.inputs[0], first, groups.joined_indices(first), product.origins),
      add_view_at(graph, chain.source, second, each_substituted(chain.indices, groups.joined_indices(second)),
                  chain.origins)};
  const Value result = graph.values[product.outputs[0]];
  product.inputs = {graph.add_node(product.operation, operands,
                                   {.dtype = result.dtype, .shape = groups.split(result.shape, groups.size)},
                                   product.origins)};
  product.operation = Map{load(0, compute_type(result.dtype), groups.split_indices(result.shape))};
}

}  // namespace

void split_grouped_heads(Graph& graph) {
  const Uses uses(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (Node node : nodes) {
    if (node.as<MatMul>() != nullptr && is_float(graph.values[node.inputs[1]].dtype)) {
      const ViewChain chain = view_chain_of(graph, nodes, uses, node.inputs[1]);
      if (const auto groups =
              find_head_groups(graph.values[node.inputs[0]].shape, graph.values[node.inputs[1]].shape, chain))
        split_product(graph, node, chain, *groups);
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace ferrule::passes
