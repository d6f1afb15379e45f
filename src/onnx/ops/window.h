// The sliding window of convolutions and pools.
#pragma once

#include "onnx/ops/common.h"

namespace ferrule::onnx {

/// Every list has one entry for each spatial axis.
struct Window {
  Shape kernel;
  Dims strides;
  Dims dilations;
  Indices pads_before;
  Indices pads_after;

  /// From the attributes `strides`, `dilations` and `pads`.
  Window(const Call& call, Shape kernel_size);

  int rank() const { return static_cast<int>(kernel.size()); }
  /// The distance from the first tap to just past the last.
  Expr span(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// How many places the window takes over an input. Applies `auto_pad`, and `ceil_mode` if the node has it.
  Shape slide_over(Builder& b, const Call& call, const Shape& input);
  /// Where in the input a tap of the window lies. It may be in the padding.
  Indices position(const Indices& place, const Indices& tap) const;
};

/// A list attribute with `count` entries of at least `lowest`, which is also their default.
Dims axis_attribute(const Call& call, std::string_view name, size_t count, int64_t lowest);

/// The Conv operator less its bias, on operands of one type. The result has their compute type.
Operand convolve(const Call& call, const Operand& x, const Operand& weights);

}  // namespace ferrule::onnx
