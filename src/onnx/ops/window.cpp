#include "onnx/ops/window.h"

namespace ferrule::onnx {

Dims axis_attribute(const Call& call, std::string_view name, size_t count, int64_t lowest) {
  Dims values = call.integers(name, {});
  if (values.empty()) values.assign(count, lowest);
  if (values.size() != count)
    fail("its attribute '{}' has {} entries, but needs {}", name, values.size(), count);
  for (const int64_t value : values) {
    if (value < lowest || value > std::numeric_limits<int32_t>::max()) {
      fail("its attribute '{}' holds {}, but entries must be from {} to 2^31 - 1", name, value, lowest);
    }
  }
  return values;
}

Window::Window(const Call& call, Shape kernel_size)
    : kernel(std::move(kernel_size)),
      strides(axis_attribute(call, "strides", kernel.size(), 1)),
      dilations(axis_attribute(call, "dilations", kernel.size(), 1)) {
  const Indices pads = to_shape(axis_attribute(call, "pads", 2 * kernel.size(), 0));
  pads_before = part(pads, 0, rank());
  pads_after = part(pads, rank());
  if (is_empty(kernel)) fail("its kernel is empty");
}

Shape Window::slide_over(Builder& b, const Call& call, const Shape& input) {
  const std::string_view auto_pad = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Shape places;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t stride = strides[axis];
    if (auto_pad.starts_with("SAME")) {
      places.push_back(ceil_div(input[axis], stride));
      const Expr total = maximum((places[axis] - 1) * stride + span(axis) - input[axis], 0);
      pads_before[axis] = floor_div(auto_pad == "SAME_UPPER" ? total : total + 1, 2);
      pads_after[axis] = total - pads_before[axis];
      continue;
    }
    if (auto_pad == "VALID") pads_before[axis] = pads_after[axis] = 0;
    const Expr room = input[axis] + pads_before[axis] + pads_after[axis] - span(axis);
    Expr count = floor_div(room, stride) + 1;
    if (call.flag("ceil_mode")) {
      // A last window that would start in the padding is dropped. That takes a pad or a gap between windows.
      count = ceil_div(room, stride) + 1;
      if (!b.holds(less_equal(pads_after[axis] + stride, span(axis)))) {
        count = minimum(count, ceil_div(input[axis] + pads_before[axis], stride));
      }
    }
    b.require(less(0, count) || equal(input[axis], 0), "an input of {} is too small for a window of {}",
              {input, kernel});
    places.push_back(b.size(count));
  }
  return places;
}

Indices Window::position(const Indices& place, const Indices& tap) const {
  Indices at;
  for (int axis = 0; axis < rank(); ++axis) {
    at.push_back(place[axis] * strides[axis] + tap[axis] * dilations[axis] - pads_before[axis]);
  }
  return at;
}

}  // namespace ferrule::onnx
