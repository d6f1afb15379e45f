#include "cuda/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace ferrule::cuda {
namespace {

constexpr int kChunkBytes = 16;

void rotate_left_from(View& view, size_t axis) {
  std::rotate(view.shape.begin() + static_cast<ptrdiff_t>(axis),
              view.shape.begin() + static_cast<ptrdiff_t>(axis) + 1, view.shape.end());
  std::rotate(view.strides.begin() + static_cast<ptrdiff_t>(axis),
              view.strides.begin() + static_cast<ptrdiff_t>(axis) + 1, view.strides.end());
}

/// Tensor cores cut off a float32's last 13 bits, so they are rounded away first.
void round_to_tf32(std::span<uint32_t> words) {
  for (uint32_t& bits : words) {
    const uint32_t rounded = (bits + 0x1000) & ~0x1FFFU;
    if (std::isfinite(std::bit_cast<float>(bits)) && std::isfinite(std::bit_cast<float>(rounded)))
      bits = rounded;
  }
}

/// The row of a tile that holds `column`. Accumulators deal a span's rows to four threads in pairs; this
/// order makes each thread's eight rows neighbouring columns.
int64_t row_of_column(int64_t column) {
  return column / kColumnSpan * kColumnSpan + column % 8 / 2 * 8 + column % kColumnSpan / 8 * 2 + column % 2;
}

/// [group][depth step][row][128 bytes], with each row's chunks swizzled as shared memory wants them.
Bytes matrix_tiles(const Tensor& weights, int64_t groups, int64_t tap_bytes) {
  const int64_t columns = weights.dims().front() / groups;
  const int64_t rows = (columns + kColumnSpan - 1) / kColumnSpan * kColumnSpan;
  const int64_t taps = weights.byte_size() / groups / columns / tap_bytes;
  const int64_t steps_per_tap = (tap_bytes + kDepthBytes - 1) / kDepthBytes;
  Tensor packed(DType::U32, {groups * taps * steps_per_tap * rows * kDepthBytes / 4});
  char* to = static_cast<char*>(packed.mutable_data());
  std::memset(to, 0, packed.byte_size());
  const char* from = static_cast<const char*>(weights.data());
  for (int64_t column = 0; column < groups * columns; ++column) {
    const int64_t row = row_of_column(column % columns);
    for (int64_t tap = 0; tap < taps; ++tap, from += tap_bytes) {
      for (int64_t at = 0; at < tap_bytes; at += kChunkBytes) {
        const int64_t step = (column / columns * taps + tap) * steps_per_tap + at / kDepthBytes;
        const int64_t chunk = (at % kDepthBytes / kChunkBytes) ^ (row % 8);
        std::memcpy(to + (step * rows + row) * kDepthBytes + chunk * kChunkBytes, from + at,
                    std::min<int64_t>(kChunkBytes, tap_bytes - at));
      }
    }
  }
  if (weights.dtype() == DType::F32) round_to_tf32(packed.mutable_values<uint32_t>());
  return packed.bytes();
}

/// An operand in registers is dealt to four threads word by word, but each holds an octet's words in a row.
Bytes with_depth_in_octets(const Bytes& tiles, int element_bytes) {
  constexpr int64_t kRowWords = kDepthBytes / 4;
  const int64_t octet_words = int64_t{2} * element_bytes;
  std::string ordered(tiles.view().size(), '\0');
  for (int64_t word = 0; word < std::ssize(ordered) / 4; ++word) {
    const int64_t swizzle = word / kRowWords % 8 * 4;
    const int64_t in_span = word % (4 * octet_words);
    const int64_t place = word - in_span + in_span % octet_words * 4 + in_span / octet_words;
    std::memcpy(ordered.data() + (place ^ swizzle) * 4, tiles.view().data() + (word ^ swizzle) * 4, 4);
  }
  return Bytes::own(std::move(ordered));
}

}  // namespace

std::optional<View> constant_weights(const StepView& view) {
  View weights;
  if (const auto* conv = view.step.as<ConvAnchor>()) {
    weights = conv->weights;
    rotate_left_from(weights, 1);
  } else {
    const View& b = view.step.as<MatMulAnchor>()->b;
    const size_t depth = b.shape.size() - 2;
    if (!std::all_of(b.strides.begin(), b.strides.end() - 2, [](const Expr& stride) { return stride.is(0); }))
      return std::nullopt;
    weights = {
        b.slot, b.offset, {b.shape[depth + 1], b.shape[depth]}, {b.strides[depth + 1], b.strides[depth]}};
  }
  const bool is_fixed =
      static_dims(weights.shape) && static_dims(weights.strides) && weights.offset.as_integer();
  if (!is_fixed || view.buffer(weights.slot).place != Place::Constant || product(weights.shape).is(0))
    return std::nullopt;
  return weights;
}

std::optional<Reduce> reduction_with_outputs_innermost(const StepView& view) {
  const auto* conv = view.step.as<ConvAnchor>();
  if (conv == nullptr || !constant_weights(view)) return std::nullopt;
  Segment segment;
  for (const int buffer : view.step.buffers)
    segment.memory.buffers.push_back(view.segment.memory.buffers[buffer]);
  Step step = view.step;
  step.buffers = axis_order({}, step.buffers.size());
  step.buffers.push_back(conv->weights.slot);
  Layout order = axis_order({}, conv->weights.shape.size());
  std::rotate(order.begin(), order.begin() + 2, order.end());
  std::iter_swap(order.end() - 2, order.end() - 1);
  std::get<ConvAnchor>(step.anchor).weights = {view.packed_slot(), 0, conv->weights.shape,
                                               strides_of(conv->weights.shape, order)};
  return as_reduction(segment, step);
}

Bytes pack_weights(const StepView& view, Packing packing) {
  View weights = constant_weights(view).value();
  if (packing == Packing::OutputsInnermost) rotate_left_from(weights, 0);
  const Tensor elements = constant_view(view.program, view.segment, view.step, weights).value();
  if (packing == Packing::OutputsInnermost) return elements.bytes();
  if (packing == Packing::MatrixTiles || packing == Packing::TilesForOctets) {
    const int element_bytes = size_of(elements.dtype());
    const Bytes tiles = matrix_tiles(elements, 1, elements.dims().back() * element_bytes);
    return packing == Packing::MatrixTiles ? tiles : with_depth_in_octets(tiles, element_bytes);
  }
  const auto* conv = view.step.as<ConvAnchor>();
  return matrix_tiles(elements, conv != nullptr ? conv->conv.groups : 1,
                      elements.byte_size() / elements.dims().front());
}

}  // namespace ferrule::cuda
