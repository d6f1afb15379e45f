#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"
#include "passes/quantised.h"

namespace ferrule::passes {
namespace {

class PickedProductRewriter {
 public:
  explicit PickedProductRewriter(Graph& graph)
      : graph_(graph), uses_(graph), nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (Node node : nodes_) {
      if (node.as<MatMul>() != nullptr) narrow_operands(node);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  const Node* producer_of(ValueId id) const {
    return uses_.producer[id] < 0 ? nullptr : &nodes_[uses_.producer[id]];
  }

  /// The 8-bit value that an int32 one only widens.
  std::optional<ValueId> bytes_behind(ValueId id) const {
    const Node* node = producer_of(id);
    if (node == nullptr || node->as<Map>() == nullptr || node->inputs.size() != 1) return std::nullopt;
    const Value& source = graph_.values[node->inputs[0]];
    const bool widens = is_8_bit(source.dtype) && source.shape == graph_.values[id].shape &&
                        node->as<Map>()->body == cast(copy_of(source).body, DType::I32);
    return widens ? std::optional(node->inputs[0]) : std::nullopt;
  }

  /// The same behind views, which are made again over the bytes.
  std::optional<ValueId> viewed_bytes_behind(ValueId id) {
    const Node* view = producer_of(id);
    if (view == nullptr || !is_view(graph_, *view)) return bytes_behind(id);
    const Expr& access = *as_movement(*view);
    const std::optional<ValueId> source = viewed_bytes_behind(view->inputs[access.id()]);
    if (!source) return std::nullopt;
    const DType dtype = graph_.values[*source].dtype;
    const auto at = load_indices(access);
    return graph_.add_node(Map{load(0, dtype, {at.begin(), at.end()})}, {*source},
                           {"", dtype, graph_.values[id].shape}, view->origins);
  }

  ValueId with_last_axes_swapped(ValueId table) {
    if (swapped_tables_.contains(table)) return swapped_tables_.at(table);
    const Tensor stored = graph_.values[table].constant;
    Dims dims = stored.dims();
    Dims strides(dims.size());
    std::exclusive_scan(dims.rbegin(), dims.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
    std::iter_swap(dims.end() - 2, dims.end() - 1);
    std::iter_swap(strides.end() - 2, strides.end() - 1);
    return swapped_tables_[table] = graph_.add_constant(stored.gathered(dims, strides));
  }

  /// Matrix kernels copy 8-bit operands in wide pieces only along the depth, so that goes innermost.
  ValueId picked_depth_first(Node lookup) {
    const Expr access = *as_lookup(lookup);
    std::vector<Expr> at(load_indices(access).begin(), load_indices(access).end());
    std::iter_swap(at.end() - 2, at.end() - 1);
    lookup.inputs[access.id()] = with_last_axes_swapped(lookup.inputs[access.id()]);
    const Expr body = check(load(access.id(), DType::I8, at, load_guard(access)), load_guard(access));
    return graph_.add_node(Map{body}, lookup.inputs, {"", DType::I8, graph_.values[lookup.outputs[0]].shape},
                           lookup.origins);
  }

  void narrow_operands(Node& product) {
    const std::optional<ValueId> matrices = bytes_behind(product.inputs[1]);
    const Node* lookup = matrices ? producer_of(*matrices) : nullptr;
    if (lookup == nullptr || as_lookup(*lookup) == nullptr) return;
    const Value& table = graph_.values[lookup->inputs[as_lookup(*lookup)->id()]];
    const Expr& depth = graph_.values[product.inputs[0]].shape.back();
    if (table.constant.size() == 0 || table.dtype != DType::I8 || table.rank() < 3 ||
        depth.bounds().max > kLargestExactDepth)
      return;
    if (const std::optional<ValueId> rows = viewed_bytes_behind(product.inputs[0]))
      product.inputs = {*rows, picked_depth_first(*lookup)};
  }

  Graph& graph_;
  Uses uses_;
  std::vector<Node> nodes_;
  std::map<ValueId, ValueId> swapped_tables_;
};

}  // namespace

void use_picked_integer_products(Graph& graph) {
  if (std::ranges::any_of(graph.values, is_8_bit, &Value::dtype)) PickedProductRewriter(graph).run();
}

}  // namespace ferrule::passes
