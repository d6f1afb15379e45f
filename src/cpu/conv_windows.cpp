#include "cpu/conv_windows.h"

#include "expr/traverse.h"

namespace ferrule::cpu {

ConvWindows::ConvWindows(const ConvAnchor& anchor, const Dims& domain, std::span<const int64_t> symbols)
    : input_(bind_view(anchor.input, symbols)) {
  const Conv& conv = anchor.conv;
  const Dims window = evaluate_shape({anchor.weights.shape.begin() + 2, anchor.weights.shape.end()}, symbols);
  const size_t rank = window.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    spatial_.push_back({input_.axes[axis + 2], domain[axis + 2], conv.strides[axis],
                        evaluate(conv.pads_before[axis], symbols),
                        (window[axis] - 1) * conv.dilations[axis]});
  }
  tap_offsets_.resize(element_count(window));
  tap_shifts_.resize(tap_offsets_.size() * rank);
  for (int64_t tap = 0; tap < taps(); ++tap) {
    int64_t rest = tap;
    for (size_t axis = rank; axis-- > 0; rest /= window[axis]) {
      const int64_t shift = rest % window[axis] * conv.dilations[axis];
      tap_shifts_[tap * rank + axis] = shift;
      tap_offsets_[tap] += shift * spatial_[axis].input.stride;
    }
  }
}

ConvWindows::Pixels ConvWindows::locate(int64_t first_pixel, int64_t count) const {
  const size_t rank = spatial_.size();
  Dims position(rank);
  int64_t image = first_pixel;
  for (size_t axis = rank; axis-- > 0; image /= spatial_[axis].outputs) {
    position[axis] = image % spatial_[axis].outputs;
  }

  Pixels pixels{Dims(count), Dims(count * rank), std::vector<BoolLane>(count)};
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    int64_t offset = input_.offset + image * input_.axes[0].stride;
    bool interior = true;
    for (size_t axis = 0; axis < rank; ++axis) {
      const SpatialAxis& spatial = spatial_[axis];
      const int64_t corner = position[axis] * spatial.stride - spatial.pad_before;
      pixels.corners[axis * count + pixel] = corner;
      offset += corner * spatial.input.stride;
      interior = interior && corner >= 0 && corner + spatial.reach < spatial.input.extent;
    }
    pixels.offsets[pixel] = offset;
    pixels.interior[pixel] = interior ? 1 : 0;

    size_t axis = rank;
    while (axis > 0 && ++position[axis - 1] == spatial_[axis - 1].outputs) position[--axis] = 0;
    if (axis == 0) ++image;
  }
  return pixels;
}

}  // namespace ferrule::cpu
