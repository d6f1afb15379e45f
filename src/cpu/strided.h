#pragma once

#include <compare>
#include <span>
#include <vector>

#include "ir/program.h"

namespace ferrule::cpu {

struct StridedAxis {
  int64_t extent = 1;
  int64_t stride = 0;

  auto operator<=>(const StridedAxis&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Some axes of a view. Their points are numbered with the last axis fastest.
using StridedAxes = std::vector<StridedAxis>;

int64_t point_count(std::span<const StridedAxis> axes);
int64_t offset_of_point(std::span<const StridedAxis> axes, int64_t point);
/// The offsets of `count` points from `first` on.
void offsets_of_points(std::span<const StridedAxis> axes, int64_t first, int64_t count, int64_t* offsets);

/// A View with the symbols' values put in.
struct BoundView {
  int64_t offset = 0;
  StridedAxes axes;
};

/// Whether a view can be bound without symbols.
bool is_static(const View& view);
BoundView bind_view(const View& view, std::span<const int64_t> symbols);

}  // namespace ferrule::cpu
