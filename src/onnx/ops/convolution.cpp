#include "onnx/ops/window.h"

namespace ferrule::onnx {
namespace {

/// The window of a convolution, whose weights decide its size.
Window window_of(const Call& call, const Operand& x, const Operand& weights) {
  Builder& b = x.builder();
  expect_same_type(x, weights);
  expect_rank_from(x, 3);
  b.require(boolean(weights.rank() == x.rank()), "its input, {}, and its weights, {}, differ in rank",
            {x.shape(), weights.shape()});
  const Shape kernel = part(weights.shape(), 2);
  if (call.has("kernel_shape")) {
    const Shape stated = to_shape(axis_attribute(call, "kernel_shape", kernel.size(), 1));
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      b.require(equal(stated[axis], kernel[axis]), "its kernel_shape is {}, but its weights are {}",
                {stated, weights.shape()});
    }
  }
  return {call, kernel};
}

/// `x` with as many channels as the weights take.
Operand with_channels(const Operand& x, const Expr& channels, const Operand& weights, int64_t groups) {
  x.builder().require(equal(x.dim(1), channels),
                      "its input {} has {} channels, but its weights {} with group = {} take {}",
                      {x.shape(), x.dim(1), weights.shape(), groups, channels});
  return conform(x, replaced(x.shape(), 1, channels), "the input");
}

Operand add_channel_bias(const Operand& sums, const Operand& bias, DType dtype) {
  if (!bias.defined()) return convert(sums, dtype);
  const Operand shift = conform(bias, {sums.dim(1)}, "the bias");
  return sums.builder().map(dtype, sums.shape(), [&](const Indices& i) {
    return sums.at(i) + cast(shift.at({i[1]}), sums.dtype());
  });
}

Operands lower_conv(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  return {add_channel_bias(convolve(call, x, call.input(1)), call.optional_input(2), x.dtype())};
}

/// Adds up overlapping windows. `column(n, c, tap, place)` is what one tap of the window at a place holds.
using Column =
    std::function<Expr(const Expr&, const Expr&, const Indices&, const Indices&, const Expr& guard)>;
Operand overlap_windows(Builder& b, const Window& window, const Shape& places, const Shape& shape,
                        const Column& column) {
  // Without dilation, only every stride-th tap can reach an output.
  Shape extents;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const bool dense = window.dilations[axis] == 1;
    extents.push_back(dense ? ceil_div(window.kernel[axis], window.strides[axis]) : window.kernel[axis]);
  }
  return b.reduce(Combine::Sum, shape, extents, [&](const Indices& i, const Indices& k) {
    Indices tap;
    Indices place;
    Expr reaches = boolean(true);
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t stride = window.strides[axis];
      const Expr padded = i[axis + 2] + window.pads_before[axis];
      if (window.dilations[axis] == 1) {
        tap.push_back(floor_mod(padded, stride) + k[axis] * stride);
        place.push_back(floor_div(padded, stride) - k[axis]);
      } else {
        const Expr start = padded - k[axis] * window.dilations[axis];
        tap.push_back(k[axis]);
        place.push_back(floor_div(start, stride));
        reaches = reaches && equal(floor_mod(start, stride), 0);
      }
    }
    return column(i[0], i[1], tap, place,
                  reaches && all_in_range(tap, window.kernel) && all_in_range(place, places));
  });
}

/// The spatial size of a ConvTranspose's output. Sets the pads that `output_shape` or `auto_pad` imply.
Shape transposed_size(Builder& b, const Call& call, Window& window, const Shape& input) {
  const Dims extra = axis_attribute(call, "output_padding", window.rank(), 0);
  const Shape stated = part(to_shape(call.integers("output_shape", {})), -window.rank());
  if (!stated.empty() && stated.size() != window.rank()) fail("its output_shape has too few entries");
  const std::string_view auto_pad = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Shape size;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Expr full = (input[axis] - 1) * window.strides[axis] + window.span(axis) + extra[axis];
    if (stated.empty() && !auto_pad.starts_with("SAME")) {
      if (auto_pad == "VALID") window.pads_before[axis] = window.pads_after[axis] = 0;
      size.push_back(b.size(full - window.pads_before[axis] - window.pads_after[axis]));
      continue;
    }
    size.push_back(b.size(stated.empty() ? input[axis] * window.strides[axis] : stated[axis]));
    const Expr total = maximum(full - size[axis], 0);
    window.pads_before[axis] = floor_div(auto_pad == "SAME_UPPER" ? total : total + 1, 2);
  }
  return size;
}

/// A transposed convolution as a plain one that computes every phase of the stride as a channel of its own.
/// Each stride must divide its kernel size, and an axis that is dilated must have stride 1.
Operand transposed_by_phases(const Operand& x, const Operand& weights, const Window& window, int64_t groups,
                             const Shape& shape) {
  Builder& b = x.builder();
  const Shape phases = to_shape(window.strides);
  const Expr group_inputs = floor_div(x.dim(1), groups);
  Conv conv{Dims(window.rank(), 1), window.dilations, {}, groups};
  Shape taps;
  Shape places;
  Indices lead;
  for (int axis = 0; axis < window.rank(); ++axis) {
    taps.push_back(floor_div(window.kernel[axis], phases[axis]));
    const Expr reach = (taps[axis] - 1) * window.dilations[axis];
    // Places that the pads crop away are not computed, as far as the convolution's own padding allows.
    const Expr skipped = minimum(floor_div(window.pads_before[axis], phases[axis]), reach);
    conv.pads_before.push_back(reach - skipped);
    lead.push_back(window.pads_before[axis] - skipped * phases[axis]);
    places.push_back(ceil_div(shape[axis + 2] + lead[axis], phases[axis]));
  }

  // With the phases outermost in a group, a pixel of the output is a dense run of channels.
  const Shape filters = joined(joined({groups}, phases), {weights.dim(1)});
  const Operand flipped =
      b.map(x.dtype(), joined({product(filters), group_inputs}, taps), [&](const Indices& i) {
        const Indices filter = unflatten_offset(i[0], filters);
        Indices from = {filter[0] * group_inputs + i[1], filter.back()};
        for (int axis = 0; axis < window.rank(); ++axis) {
          from.push_back((taps[axis] - 1 - i[axis + 2]) * phases[axis] + filter[axis + 1]);
        }
        return weights.at(from);
      });
  const Operand sums =
      b.node(conv, {x, flipped}, compute_type(x.dtype()), joined({x.dim(0), flipped.dim(0)}, places));
  return b.map(shape, [&](const Indices& i) {
    Indices filter = {floor_div(i[1], weights.dim(1))};
    Indices place;
    for (int axis = 0; axis < window.rank(); ++axis) {
      filter.push_back(floor_mod(i[axis + 2] + lead[axis], phases[axis]));
      place.push_back(floor_div(i[axis + 2] + lead[axis], phases[axis]));
    }
    filter.push_back(floor_mod(i[1], weights.dim(1)));
    return sums.at(joined({i[0], flatten_indices(filter, filters)}, place));
  });
}

/// A transposed convolution as a 1x1 convolution to every tap of every filter, whose windows are then added
/// up.
Operand transposed_by_columns(const Operand& x, const Operand& weights, const Window& window, int64_t groups,
                              const Shape& shape) {
  Builder& b = x.builder();
  const Expr group_inputs = floor_div(x.dim(1), groups);
  const Shape filters = joined(joined({groups}, window.kernel), {weights.dim(1)});
  const Shape places = part(x.shape(), 2);
  const Operand by_tap = b.map(
      x.dtype(), joined({product(filters), group_inputs}, Shape(window.rank(), 1)), [&](const Indices& i) {
        const Indices filter = unflatten_offset(i[0], filters);
        return weights.at(joined({filter[0] * group_inputs + i[1], filter.back()}, part(filter, 1, -1)));
      });
  const Conv pointwise{Dims(window.rank(), 1), Dims(window.rank(), 1), Indices(window.rank(), 0), groups};
  const Operand columns =
      b.node(pointwise, {x, by_tap}, compute_type(x.dtype()), joined({x.dim(0), by_tap.dim(0)}, places));
  return overlap_windows(
      b, window, places, shape,
      [&](const Expr& n, const Expr& c, const Indices& tap, const Indices& place, const Expr& guard) {
        const Indices filter =
            joined(joined({floor_div(c, weights.dim(1))}, tap), {floor_mod(c, weights.dim(1))});
        return columns.at(joined({n, flatten_indices(filter, filters)}, place), guard);
      });
}

Operands lower_conv_transpose(Builder& b, const Call& call) {
  const Operand& weights = call.input(1);
  expect_float(weights);
  Window window = window_of(call, call.input(0), weights);
  const int64_t groups = call.count("group", 1);
  const Operand x =
      with_channels(call.input(0), exact_quotient(b, weights.dim(0), groups) * groups, weights, groups);
  const Shape shape =
      joined({x.dim(0), weights.dim(1) * groups}, transposed_size(b, call, window, part(x.shape(), 2)));

  bool has_whole_phases = true;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    has_whole_phases = has_whole_phases && is_multiple_of(window.kernel[axis], stride) &&
                       (stride == 1 || window.dilations[axis] == 1);
  }
  const Operand sums =
      (has_whole_phases ? transposed_by_phases : transposed_by_columns)(x, weights, window, groups, shape);
  return {add_channel_bias(sums, call.optional_input(2), x.dtype())};
}

Operands lower_col2im(Builder& b, const Call& call) {
  const Shape image = sizes_of(call.input(1));
  Window window(call, sizes_of(conform(call.input(2), call.input(1).shape(), "the block shape")));
  const Shape places = window.slide_over(b, call, image);
  const Expr taps = product(window.kernel);
  const Expr channels = exact_quotient(b, call.input(0, 3).dim(1), taps);
  const Operand x = conform(call.input(0), replaced(call.input(0).shape(), 2, product(places)), "the input");
  const Operand sums = overlap_windows(
      b, window, places, joined({x.dim(0), channels}, image),
      [&](const Expr& n, const Expr& c, const Indices& tap, const Indices& place, const Expr& guard) {
        return x.at({n, c * taps + flatten_indices(tap, window.kernel), flatten_indices(place, places)},
                    guard);
      });
  return {convert(sums, x.dtype())};
}

/// Interpolates channel `c` of image `n` linearly between its pixels, with zeros outside.
Expr sample_linearly(const Operand& x, const Expr& n, const Expr& c, const std::vector<Expr>& point) {
  Expr sum = constant(x.dtype(), 0.0);
  for (int corner = 0; corner < 1 << point.size(); ++corner) {
    Indices at;
    Expr weight = like(sum, 1);
    for (size_t axis = 0; axis < point.size(); ++axis) {
      const int upper = corner >> axis & 1;
      const Expr fraction = point[axis] - floor(point[axis]);
      at.push_back(to_index(floor(point[axis]) + upper));
      weight = weight * (upper != 0 ? fraction : 1 - fraction);
    }
    sum = sum + weight * x.at(joined({n, c}, at), all_in_range(at, part(x.shape(), 2)));
  }
  return sum;
}

Operands lower_deform_conv(Builder& b, const Call& call) {
  const Operand& weights = call.input(1);
  expect_float(weights);
  Window window = window_of(call, call.input(0), weights);
  if (window.rank() > 3) fail("more than 3 spatial axes are not supported");
  const int64_t groups = call.count("group", 1);
  const int64_t offset_groups = call.count("offset_group", 1);
  const Operand x = with_channels(call.input(0), weights.dim(1) * groups, weights, groups);
  const Shape places = window.slide_over(b, call, part(x.shape(), 2));
  const Expr taps = product(window.kernel);
  const Expr sharing = exact_quotient(b, x.dim(1), offset_groups);
  const auto per_tap = [&](size_t i, int values, std::string_view role) {
    expect_same_type(x, call.input(i));
    return conform(call.input(i), joined({x.dim(0), taps * offset_groups * values}, places), role);
  };
  const Operand offsets = per_tap(2, window.rank(), "the offsets");
  const Operand mask = call.has_input(4) ? per_tap(4, 1, "the mask") : Operand();

  const Operand samples = b.map(x.dtype(), joined({x.dim(0), x.dim(1), taps}, places), [&](const Indices& i) {
    const Indices place = part(i, 3);
    const Expr slot = floor_div(i[1], sharing) * taps + i[2];
    std::vector<Expr> point = window.position(place, unflatten_offset(i[2], window.kernel));
    for (int axis = 0; axis < window.rank(); ++axis) {
      const Expr offset = offsets.at(joined({i[0], slot * window.rank() + axis}, place));
      point[axis] = cast(point[axis], offset.dtype()) + offset;
    }
    const Expr sample = sample_linearly(x, i[0], i[1], point);
    return mask.defined() ? sample * mask.at(joined({i[0], slot}, place)) : sample;
  });
  const Expr depth = weights.dim(1) * taps;
  const Operand filters = reshape(weights, {groups, exact_quotient(b, weights.dim(0), groups), depth});
  const Operand sums = matmul(filters, reshape(samples, {x.dim(0), groups, depth, product(places)}));
  return {add_channel_bias(reshape(sums, joined({x.dim(0), weights.dim(0)}, places)), call.optional_input(3),
                           x.dtype())};
}

}  // namespace

Operand convolve(const Call& call, const Operand& x, const Operand& weights) {
  Builder& b = x.builder();
  Window window = window_of(call, x, weights);
  const int64_t groups = call.count("group", 1);
  exact_quotient(b, weights.dim(0), groups);
  const Operand input = with_channels(x, weights.dim(1) * groups, weights, groups);
  const Shape places = window.slide_over(b, call, part(x.shape(), 2));
  return b.node(Conv{window.strides, window.dilations, window.pads_before, groups}, {input, weights},
                compute_type(x.dtype()), joined({x.dim(0), weights.dim(0)}, places));
}

Operators convolution_operators() {
  return {
      {"Conv", lower_conv, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", lower_conv_transpose,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
      {"DeformConv", lower_deform_conv, "dilations group kernel_shape offset_group pads strides"},
      {"Col2Im", lower_col2im, "dilations pads strides"},
  };
}

}  // namespace ferrule::onnx
