#include "cpu/conv_windows.h"

#include "cpu/tiling.h"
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
  Pixels pixels{Dims(count, input_.offset), Dims(count * spatial_.size()), std::vector<BoolLane>(count, 1)};
  int64_t* offsets = pixels.offsets.data();
  BoolLane* interior = pixels.interior.data();
  // The pixels for which an axis keeps its index.
  int64_t period = 1;
  for (size_t axis = spatial_.size(); axis-- > 0; period *= spatial_[axis].outputs) {
    const SpatialAxis spatial = spatial_[axis];
    int64_t* corners = pixels.corners.data() + axis * count;
    for_each_index(first_pixel, count, period, spatial.outputs, [&](int64_t pixel, int64_t index) {
      const int64_t corner = index * spatial.stride - spatial.pad_before;
      corners[pixel] = corner;
      offsets[pixel] += corner * spatial.input.stride;
      if (corner < 0 || corner + spatial.reach >= spatial.input.extent) interior[pixel] = 0;
    });
  }
  const StridedAxis images = input_.axes[0];
  for_each_index(first_pixel, count, period, images.extent,
                 [&](int64_t pixel, int64_t image) { offsets[pixel] += image * images.stride; });
  return pixels;
}

}  // namespace ferrule::cpu
