// Where the windows of a convolution lie in its input.
// A pixel is an output point without its channel, and a tap is a point of the window.
#pragma once

#include <vector>

#include "cpu/lanes.h"
#include "cpu/strided.h"

namespace ferrule::cpu {

class ConvWindows {
 public:
  /// Consecutive pixels.
  struct Pixels {
    /// Of each window's first tap in channel 0. In the padding, that is no valid offset.
    std::vector<int64_t> offsets;
    /// The coordinates of each window's first tap: [spatial axis][pixel].
    std::vector<int64_t> corners;
    /// Whether a window is clear of the padding.
    std::vector<BoolLane> interior;
  };

  ConvWindows(const ConvAnchor& anchor, const Dims& domain, std::span<const int64_t> symbols);

  int64_t taps() const { return std::ssize(tap_offsets_); }
  /// From a window's first tap.
  int64_t tap_offset(int64_t tap) const { return tap_offsets_[tap]; }
  int64_t channel_stride() const { return input_.axes[1].stride; }

  Pixels locate(int64_t first_pixel, int64_t count) const;

  /// Whether a tap reads the input and not the padding.
  bool is_inside(const Pixels& pixels, int64_t pixel, int64_t tap) const {
    if (pixels.interior[pixel] != 0) return true;
    for (size_t axis = 0; axis < spatial_.size(); ++axis) {
      const int64_t coordinate =
          pixels.corners[axis * pixels.offsets.size() + pixel] + tap_shifts_[tap * spatial_.size() + axis];
      if (coordinate < 0 || coordinate >= spatial_[axis].input.extent) return false;
    }
    return true;
  }

 private:
  struct SpatialAxis {
    StridedAxis input;
    int64_t outputs;
    int64_t stride;
    int64_t pad_before;
    /// From the first tap to the last.
    int64_t reach;
  };

  BoundView input_;
  std::vector<SpatialAxis> spatial_;
  std::vector<int64_t> tap_offsets_;
  /// Each tap's distance from the first: [tap][spatial axis].
  std::vector<int64_t> tap_shifts_;
};

}  // namespace ferrule::cpu
