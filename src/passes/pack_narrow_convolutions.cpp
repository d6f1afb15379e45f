// A convolution of few channels becomes three nodes:
//   1. a copy that pads the input and stacks several rows' channels in each pixel;
//   2. a view whose "channels" are a window's width of those pixels, so neighbouring views overlap;
//   3. a convolution one pixel wide.
// ResNet's 7x7 stem of stride 2 stacks 2 rows of 3 channels, padded to 8, and becomes a 4x1 filter on 56.
#include <algorithm>
#include <cstring>
#include <utility>

#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

constexpr int64_t kReadBytes = 128;
constexpr int64_t kStrideAlignment = 16;
/// A packed byte is written and read in main memory; a window's bytes come from the cache.
constexpr int64_t kPackedByteCost = 4;

int64_t rounded_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

struct Packing {
  /// Input rows stacked in a pixel.
  int64_t rows = 0;
  /// Elements in a packed pixel, and in a window.
  int64_t pixel = 0;
  int64_t window = 0;
  /// The new filter's height.
  int64_t taps = 0;
};

std::optional<Packing> best_packing(const Conv& conv, const Dims& filter, int64_t element) {
  const int64_t read = kReadBytes / element;
  const int64_t alignment = kStrideAlignment / element;
  const int64_t channels = filter[1];
  // Unpacked, each tap is a read of its own, which needs aligned pixels.
  int64_t least =
      channels % alignment == 0 ? filter[2] * filter[3] * rounded_up(channels, read) / 2 : Bounds{}.max;
  std::optional<Packing> best;
  for (int64_t rows = 1; rows <= filter[2]; ++rows) {
    if (rows % conv.strides[0] != 0 && rows != filter[2]) continue;
    const int64_t pixel = rounded_up(rows * channels, alignment);
    const Packing packing{rows, pixel, filter[3] * pixel, rounded_up(filter[2], rows) / rows};
    const int64_t cost =
        packing.taps * rounded_up(packing.window, read) + kPackedByteCost * pixel * conv.strides[1];
    if (cost < least) {
      least = cost;
      best = packing;
    }
  }
  return best;
}

Tensor packed_weights(const Tensor& weights, const Packing& packing) {
  const Dims& filter = weights.dims();
  Tensor packed(weights.dtype(), {filter[0], packing.window, packing.taps, 1});
  std::memset(packed.mutable_data(), 0, packed.byte_size());
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int64_t column = i % filter[3];
    const int64_t row = i / filter[3] % filter[2];
    const int64_t channel = i / filter[3] / filter[2] % filter[1];
    const int64_t output = i / filter[3] / filter[2] / filter[1];
    const int64_t lane = column * packing.pixel + row % packing.rows * filter[1] + channel;
    packed.set((output * packing.window + lane) * packing.taps + row / packing.rows, weights.at(i));
  }
  return packed;
}

void pack_convolution(Graph& graph, Node& node, const Packing& packing) {
  Conv& conv = std::get<Conv>(node.operation);
  const Value input = graph.values[node.inputs[0]];
  const Shape output = graph.values[node.outputs[0]].shape;
  const int64_t dilation = std::max<int64_t>(packing.rows / conv.strides[0], 1);
  const Expr height = output[2] + (packing.taps - 1) * dilation;
  // An even number of pixels starts each row at a sector of memory.
  const Expr width = ceil_div((output[3] - 1) * conv.strides[1] + packing.window / packing.pixel, 2) * 2;

  const Shape packed_shape = {output[0], packing.pixel, height, maximum(width, 0)};
  std::vector<Expr> i = indices_over(packed_shape);
  const Expr stacked_row = floor_div(i[1], input.shape[1]);
  const Expr y = i[2] * conv.strides[0] + stacked_row - conv.pads_before[0];
  const Expr x = i[3] - conv.pads_before[1];
  const Expr inside =
      less(stacked_row, packing.rows) && in_range(y, input.shape[2]) && in_range(x, input.shape[3]);
  const ValueId packed = graph.add_node(
      Map{load(0, input.dtype, {i[0], floor_mod(i[1], input.shape[1]), y, x}, inside)}, {node.inputs[0]},
      {.dtype = input.dtype, .shape = packed_shape, .layout = channels_last(4)}, node.origins);

  const Shape window_shape = {output[0], packing.window, height, output[3]};
  i = indices_over(window_shape);
  const Expr element = load(
      0, input.dtype,
      {i[0], floor_mod(i[1], packing.pixel), i[2], i[3] * conv.strides[1] + floor_div(i[1], packing.pixel)});
  node.inputs[0] =
      graph.add_node(Map{element}, {packed}, {.dtype = input.dtype, .shape = window_shape}, node.origins);

  node.inputs[1] = graph.add_constant(packed_weights(graph.values[node.inputs[1]].constant, packing));
  conv = {{1, 1}, {dilation, 1}, {0, 0}, 1, conv.allow_tf32};
}

std::optional<Packing> packing_for(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->dilations != Dims{1, 1}) return std::nullopt;
  const Tensor& weights = graph.values[node.inputs[1]].constant;
  if (weights.size() == 0 || graph.values[node.inputs[0]].shape[1].op() != Op::Constant) return std::nullopt;
  // On a single pixel, the launch for the copy would cost more than the convolution.
  const Shape& output = graph.values[node.outputs[0]].shape;
  if (output[2].is(1) && output[3].is(1)) return std::nullopt;
  const DType dtype = weights.dtype();
  if (dtype != DType::F16 && dtype != DType::BF16 && dtype != DType::I8 && !conv->allow_tf32)
    return std::nullopt;
  return best_packing(*conv, weights.dims(), size_of(dtype));
}

}  // namespace

void pack_narrow_convolutions(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const std::optional<Packing> packing = packing_for(graph, node))
      pack_convolution(graph, node, *packing);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace ferrule::passes
