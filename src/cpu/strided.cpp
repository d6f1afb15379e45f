#include "cpu/strided.h"

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::cpu {

int64_t point_count(std::span<const StridedAxis> axes) {
  int64_t count = 1;
  for (const StridedAxis& axis : axes) count *= axis.extent;
  return count;
}

int64_t offset_of_point(std::span<const StridedAxis> axes, int64_t point) {
  int64_t offset = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend() && point != 0; ++axis) {
    offset += point % axis->extent * axis->stride;
    point /= axis->extent;
  }
  return offset;
}

void offsets_of_points(std::span<const StridedAxis> axes, int64_t first, int64_t count, int64_t* offsets) {
  const StridedAxis last = axes.empty() ? StridedAxis() : axes.back();
  for (int64_t done = 0; done < count;) {
    const int64_t start = offset_of_point(axes, first + done);
    const int64_t length = std::min(count - done, last.extent - (first + done) % last.extent);
    for (int64_t i = 0; i < length; ++i) offsets[done + i] = start + i * last.stride;
    done += length;
  }
}

bool is_static(const View& view) {
  return view.offset.as_integer() && static_dims(view.shape) && static_dims(view.strides);
}

BoundView bind_view(const View& view, std::span<const int64_t> symbols) {
  BoundView bound{evaluate(view.offset, symbols), StridedAxes(view.shape.size())};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    bound.axes[axis] = {evaluate(view.shape[axis], symbols), evaluate(view.strides[axis], symbols)};
  }
  return bound;
}

}  // namespace ferrule::cpu
