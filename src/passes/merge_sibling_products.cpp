#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// Each part must start on a whole vector to be read in place.
constexpr int64_t kColumnAlignment = 8;

/// A product with one constant matrix, and the bias after it if there is one.
struct Projection {
  int product = 0;
  /// The node that gives the result: the product or the bias.
  int last = 0;
  Tensor weights;
  Tensor bias;
};

Tensor bias_added_by(const Graph& graph, const Node& node, ValueId sum) {
  const Value& value = graph.values[sum];
  if (node.as<Map>() == nullptr || node.inputs.size() != 2 ||
      graph.values[node.outputs[0]].shape != value.shape)
    return {};
  const int slot = node.inputs[0] == sum ? 1 : 0;
  const Tensor& bias = graph.values[node.inputs[slot]].constant;
  if (!bias.defined() || bias.rank() == 0 || compute_type(bias.dtype()) != DType::F32 ||
      !value.shape.back().is(bias.size()))
    return {};
  const std::vector<Expr> at = indices_over(value.shape);
  std::vector<Expr> column(bias.rank(), 0);
  column.back() = at.back();
  const Expr a = load(1 - slot, value.dtype, at);
  const Expr b = load(slot, bias.dtype(), column);
  const Expr& body = node.as<Map>()->body;
  return body == a + b || body == b + a ? bias.converted(DType::F32) : Tensor();
}

std::optional<Projection> projection_at(const Graph& graph, const Uses& uses, int position) {
  const Node& node = graph.nodes[position];
  if (node.as<MatMul>() == nullptr) return std::nullopt;
  const Tensor& weights = graph.values[node.inputs[1]].constant;
  if (weights.size() == 0 || compute_type(weights.dtype()) != DType::F32) return std::nullopt;
  const int64_t columns = weights.dims().back();
  if (columns % kColumnAlignment != 0 || weights.size() != columns * weights.dims()[weights.rank() - 2])
    return std::nullopt;

  Projection projection{position, position, weights, {}};
  ValueId result = node.outputs[0];
  if (uses.readers[result].size() == 1 && !uses.is_output[result]) {
    projection.bias = bias_added_by(graph, graph.nodes[uses.readers[result][0]], result);
    if (projection.bias.defined()) projection.last = uses.readers[result][0];
    result = graph.nodes[projection.last].outputs[0];
  }
  // Any other reader would lose its place in the product's epilogue.
  const auto only_views = std::ranges::all_of(
      uses.readers[result], [&](int reader) { return is_view(graph, graph.nodes[reader]); });
  return only_views && !uses.is_output[result] ? std::optional(projection) : std::nullopt;
}

/// Appends the merged product and its bias, and turns each part's last node into a view of them.
void merge_projections(Graph& graph, std::vector<Node>& nodes, const std::vector<Projection>& parts) {
  const Tensor& first = parts[0].weights;
  Dims dims = first.dims();
  dims.back() = 0;
  for (const Projection& part : parts) dims.back() += part.weights.dims().back();
  Tensor weights(first.dtype(), dims);
  std::vector<float> bias(dims.back());
  std::vector<int> origins;
  const int64_t element = size_of(first.dtype());
  std::vector<int64_t> starts = {0};
  for (const Projection& part : parts) {
    const int64_t columns = part.weights.dims().back();
    for (int64_t row = 0; row < part.weights.size() / columns; ++row) {
      std::memcpy(static_cast<char*>(weights.mutable_data()) + (row * dims.back() + starts.back()) * element,
                  static_cast<const char*>(part.weights.data()) + row * columns * element, columns * element);
    }
    if (part.bias.defined()) std::ranges::copy(part.bias.values<float>(), bias.begin() + starts.back());
    starts.push_back(starts.back() + columns);
    merge_origins(origins, nodes[part.product].origins);
    merge_origins(origins, nodes[part.last].origins);
  }

  const Node product = nodes[parts[0].product];
  Value sum{.dtype = DType::F32, .shape = graph.values[product.outputs[0]].shape};
  sum.shape.back() = dims.back();
  const ValueId sum_id =
      graph.add_node(product.operation, {product.inputs[0], graph.add_constant(weights)}, sum, origins);
  const Expr body = copy_of(sum).body + load(1, DType::F32, {index(sum.rank() - 1, dims.back())});
  const DType dtype = graph.values[nodes[parts[0].last].outputs[0]].dtype;
  const ValueId merged =
      graph.add_node(Map{body}, {sum_id, graph.add_constant(Tensor::from(DType::F32, {dims.back()}, bias))},
                     {.dtype = dtype, .shape = sum.shape}, origins);
  for (size_t i = 0; i < parts.size(); ++i) {
    Node& last = nodes[parts[i].last];
    std::vector<Expr> at = indices_over(graph.values[last.outputs[0]].shape);
    at.back() = at.back() + starts[i];
    last = {Map{load(0, dtype, at)}, {merged}, last.outputs, {}};
  }
}

}  // namespace

void merge_sibling_products(Graph& graph) {
  const Uses uses(graph);
  std::map<std::pair<ValueId, DType>, std::vector<Projection>> by_input;
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    if (const auto projection = projection_at(graph, uses, position)) {
      by_input[{graph.nodes[position].inputs[0],
                graph.values[graph.nodes[projection->last].outputs[0]].dtype}]
          .push_back(*projection);
    }
  }
  std::map<int, const std::vector<Projection>*> by_position;
  for (const auto& [input, parts] : by_input) {
    if (parts.size() > 1) by_position[parts[0].product] = &parts;
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (int position = 0; position < std::ssize(nodes); ++position) {
    if (by_position.contains(position)) merge_projections(graph, nodes, *by_position[position]);
    graph.nodes.push_back(nodes[position]);
  }
}

}  // namespace ferrule::passes
