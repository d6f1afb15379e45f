#include <algorithm>
#include <cmath>

#include "expr/traverse.h"
#include "passes/editing.h"
#include "passes/passes.h"
#include "reference/interpreter.h"

namespace ferrule::passes {
namespace {

constexpr int kDeepestAffineBody = 8;

/// x * scale + shift
template <class Part>
struct ScaleAndShift {
  Part scale;
  Part shift;
};
using ChannelAffine = ScaleAndShift<std::vector<double>>;

std::optional<ScaleAndShift<Expr>> affine_in(const Expr& expr, const Expr& x) {
  const Expr zero = like(x, 0);
  if (expr == x) return {{like(x, 1), zero}};
  const std::vector<Expr> loads = find_all(expr, Op::Load);
  if (std::ranges::none_of(loads, [&](const Expr& other) { return other.id() == x.id(); }))
    return {{zero, expr}};
  const Op op = expr.op();
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Div) return std::nullopt;
  const auto a = affine_in(expr.operand(0), x);
  const auto b = affine_in(expr.operand(1), x);
  if (!a || !b) return std::nullopt;
  if (op == Op::Add || op == Op::Sub)
    return {{binary(op, a->scale, b->scale), binary(op, a->shift, b->shift)}};
  if (b->scale == zero) return {{binary(op, a->scale, b->shift), binary(op, a->shift, b->shift)}};
  if (a->scale == zero && op == Op::Mul) return {{a->shift * b->scale, a->shift * b->shift}};
  return std::nullopt;
}

/// The values of an expression of the node's constants, if it varies with the channel alone.
std::optional<std::vector<double>> per_channel(Graph& graph, const Node& node, const Expr& expr,
                                               const Expr& channels) {
  if (std::ranges::any_of(find_all(expr, Op::Index), [](const Expr& i) { return i.id() != 1; }))
    return std::nullopt;
  const Expr body = substitute_indices(expr, std::vector{Expr(0), index(0, channels)});
  Node table{Map{body}, node.inputs, {graph.add_value({.dtype = expr.dtype(), .shape = {channels}})}, {}};
  compact_inputs(table);
  if (!reference::is_foldable(graph, table)) return std::nullopt;
  const Tensor values = reference::fold(graph, table).converted(DType::F64);
  return std::vector(values.values<double>().begin(), values.values<double>().end());
}

std::optional<ChannelAffine> as_channel_affine(Graph& graph, const Node& node, ValueId source) {
  const auto* map = node.as<Map>();
  const Value x = graph.values[source];
  if (map == nullptr || map->body.depth() > kDeepestAffineBody || map->body.dtype() != DType::F32 ||
      graph.values[node.outputs[0]].shape != x.shape) {
    return std::nullopt;
  }
  const auto slot = static_cast<int>(std::ranges::find(node.inputs, source) - node.inputs.begin());
  const auto parts = affine_in(map->body, load(slot, x.dtype, indices_over(x.shape)));
  if (!parts) return std::nullopt;
  auto scale = per_channel(graph, node, parts->scale, x.shape[1]);
  auto shift = per_channel(graph, node, parts->shift, x.shape[1]);
  if (!scale || !shift) return std::nullopt;
  return {{std::move(*scale), std::move(*shift)}};
}

/// Nothing if a weight would leave its type's range.
std::optional<Tensor> scaled_weights(const Tensor& weights, const std::vector<double>& scales) {
  const float largest = weights.dtype() == DType::F16 ? 65504 : 3e38F;
  const Tensor wide = weights.converted(DType::F32);
  Tensor result(DType::F32, weights.dims());
  const std::span<const float> from = wide.values<float>();
  const std::span<float> to = result.mutable_values<float>();
  const size_t row = from.size() / scales.size();
  bool fits = true;
  for (size_t channel = 0; channel < scales.size(); ++channel) {
    for (size_t i = channel * row; i < (channel + 1) * row; ++i) {
      to[i] = static_cast<float>(from[i] * scales[channel]);
      fits &= std::fabs(to[i]) <= largest;
    }
  }
  return fits ? std::optional(result.converted(weights.dtype())) : std::nullopt;
}

void fold_after(Graph& graph, const Uses& uses, Node& conv) {
  const Tensor weights = graph.values[conv.inputs[1]].constant;
  if (weights.size() == 0 || compute_type(weights.dtype()) != DType::F32) return;
  const int64_t channels = weights.dims()[0];
  ChannelAffine whole{std::vector(channels, 1.0), std::vector(channels, 0.0)};
  Node* last = nullptr;
  std::vector<int> origins;
  for (ValueId at = conv.outputs[0]; uses.readers[at].size() == 1 && !uses.is_output[at];
       at = last->outputs[0]) {
    Node& reader = graph.nodes[uses.readers[at][0]];
    const std::optional<ChannelAffine> next = as_channel_affine(graph, reader, at);
    if (!next) break;
    for (int64_t c = 0; c < channels; ++c) {
      whole.scale[c] *= next->scale[c];
      whole.shift[c] = whole.shift[c] * next->scale[c] + next->shift[c];
    }
    origins.insert(origins.end(), reader.origins.begin(), reader.origins.end());
    last = &reader;
  }
  if (last == nullptr || std::ranges::all_of(whole.scale, [](double scale) { return scale == 1; })) return;
  const std::optional<Tensor> scaled = scaled_weights(weights, whole.scale);
  if (!scaled) return;

  conv.inputs[1] = graph.add_constant(*scaled);
  const ValueId shift =
      graph.add_constant(Tensor::from(DType::F64, {channels}, whole.shift).converted(DType::F32));
  Value& sum = graph.values[conv.outputs[0]];
  sum.name.clear();
  last->operation = Map{copy_of(sum).body + load(1, DType::F32, {index(1, channels)})};
  last->inputs = {conv.outputs[0], shift};
  merge_origins(last->origins, origins);
}

}  // namespace

void fold_channel_scales(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.as<Conv>() != nullptr) fold_after(graph, uses, node);
  }
}

}  // namespace ferrule::passes
