#include "onnx/ops/common.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

Operands lower_identity(Builder& /*b*/, const Call& call) {
  return {call.inputs.empty() ? call.input(0) : call.inputs[0]};
}

Operands lower_reshape(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  Shape shape = integers_of(call.input(1));
  if (shape.size() > kHighestRank) fail("its shape has {} axes; the limit is {}", shape.size(), kHighestRank);
  for (int axis = 0;
       axis < std::min<int>(x.rank(), static_cast<int>(shape.size())) && !call.flag("allowzero"); ++axis) {
    Expr& size = shape[axis];
    if (size.has_data() || !size.has_symbols()) {
      size = select(equal(size, 0), x.dim(axis), size);
    } else if (!(size == x.dim(axis))) {
      // A computed size is not meant as the marker that copies one, so it keeps its plain form.
      b.require(!equal(size, 0) || equal(x.dim(axis), 0),
                "its shape {} has a computed 0, which would copy a size of the input, {}",
                {shape, x.shape()});
    }
  }

  // Only data or a constant can be the -1 that stands for the rest.
  const auto is_rest = [](const Expr& size) {
    return size.has_data() ? equal(size, -1) : boolean(size.is(-1));
  };
  if (std::count(shape.begin(), shape.end(), Expr(-1)) > 1) fail("its shape has more than one -1");
  Expr given = 1;
  for (const Expr& size : shape) given = given * select(is_rest(size), 1, size);
  for (Expr& size : shape) {
    if (size.as_integer() < -1 && size.as_integer()) fail("its shape has the size {}", *size.as_integer());
    if (size.is(-1) && given.is(0)) fail("its shape has both a 0 and a -1");
    size = b.size(select(is_rest(size), floor_div(x.size(), given), size));
  }
  b.require(equal(product(shape), x.size()), "{} cannot be reshaped to {}", {x.shape(), shape});
  return {reshape(x, shape)};
}

Operands lower_flatten(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  return {reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))})};
}

Operands lower_squeeze(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Dims given = call.known_integers("axes", 1).value_or(Dims{});
  std::vector<bool> dropped(x.rank());
  for (const int64_t axis : given) {
    dropped[x.axis(axis)] = true;
    b.require(equal(x.dim(axis), 1), "axis {} of {} cannot be squeezed", {axis, x.shape()});
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (given.empty()) dropped[axis] = b.assume(equal(x.dim(axis), 1), false);
    if (!dropped[axis]) shape.push_back(x.dim(axis));
  }
  if (x.constant() || shape.size() == x.rank()) return {reshape(x, shape)};
  return {b.map(x.dtype(), shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (dropped[axis]) i = inserted(i, axis, 0);
    }
    return x.at(i);
  })};
}

Operands lower_unsqueeze(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const std::optional<Dims> given = call.known_integers("axes", 1);
  if (!given) fail("it has no axes");
  if (given->size() > kHighestRank) fail("it adds {} axes; the limit is {}", given->size(), kHighestRank);
  std::vector<int> axes = normalize_axes(*given, x.rank() + static_cast<int>(given->size()));
  std::sort(axes.begin(), axes.end());
  Shape shape = x.shape();
  for (const int axis : axes) shape = inserted(shape, axis, 1);
  return {reshape(x, shape)};
}

Operands lower_transpose(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  Dims reversed;
  for (int axis = x.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return {transpose(x, normalize_axes(call.integers("perm", reversed), x.rank()))};
}

Operands lower_expand(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Shape shape = b.broadcast(x.shape(), sizes_of(call.input(1)));
  if (shape == x.shape()) return {x};
  return {b.map(x.dtype(), shape, [&](const Indices& i) { return x.broadcast_at(i, shape); })};
}

Operands lower_tile(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  Shape shape = sizes_of(conform(call.input(1), {x.rank()}, "the repeats"));
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = shape[axis] * x.dim(axis);
  return {b.map(x.dtype(), shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!(shape[axis] == x.dim(axis))) i[axis] = floor_mod(i[axis], x.dim(axis));
    }
    return x.at(i);
  })};
}

Operands lower_concat(Builder& /*b*/, const Call& call) {
  Operands parts = call.variadic_inputs();
  // PyTorch lets an empty list stand in a concatenation of any rank.
  const auto is_empty_list = [](const Operand& x) { return x.rank() == 1 && x.dim(0).is(0); };
  if (!std::all_of(parts.begin(), parts.end(), is_empty_list)) std::erase_if(parts, is_empty_list);
  return {concat(parts, parts[0].axis(call.integer("axis")))};
}

Operands lower_split(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  const Expr& total = x.dim(axis);
  const auto count = static_cast<int64_t>(call.node.outputs.size());
  Shape lengths;
  if (call.has("split")) {
    for (const int64_t length : call.integers("split")) lengths.push_back(b.size(length));
  } else if (call.has_input(1) && !is_empty(call.input(1).shape())) {
    lengths = sizes_of(call.input(1));
  } else if (call.integer("num_outputs", count) == count) {
    const Expr length = call.opset < 18 ? exact_quotient(b, total, count) : ceil_div(total, count);
    lengths.assign(count - 1, length);
    lengths.push_back(call.opset < 18 ? length : b.size(total - length * (count - 1)));
  }
  if (lengths.size() != count) fail("it has {} outputs, but not as many parts", count);
  Expr sum = 0;
  for (const Expr& length : lengths) sum = sum + length;
  b.require(equal(sum, total), "its parts add up to {}, but axis {} has the size {}", {sum, axis, total});

  Operands parts;
  Expr start = 0;
  for (const Expr& length : lengths) {
    parts.push_back(narrow(x, axis, start, length));
    start = start + length;
  }
  return parts;
}

/// The axes that a list of `count` entries stands for: the given ones, or the first ones.
std::vector<int> listed_axes(const std::optional<Dims>& given, size_t count, const Operand& x) {
  Dims first;
  for (size_t axis = 0; axis < count; ++axis) first.push_back(static_cast<int64_t>(axis));
  if (given && given->size() != count)
    fail("it names {} axes, but gives values for {}", given->size(), count);
  return normalize_axes(given.value_or(first), x.rank());
}

/// A start or end of a slice as a position within [low, high].
Expr slice_position(const Builder& b, Expr position, const Expr& size, const Expr& low, const Expr& high) {
  // Exporters write "to the end" as a huge number, of which some have only 32 bits.
  constexpr int64_t kEnd = std::numeric_limits<int32_t>::max();
  if (position.bounds().min >= kLargestSize || (position.is(kEnd) && size.has_symbols())) return high;
  if (position.bounds().max <= -kLargestSize) return minimum(low, high);
  if (position.has_data()) position = clamp(position, -2 * kLargestSize, 2 * kLargestSize);
  const auto at_least_low = [&](const Expr& x) { return b.holds(less_equal(low, x)) ? x : maximum(x, low); };
  const auto at_most_high = [&](const Expr& x) {
    return b.holds(less_equal(x, high)) ? x : minimum(x, high);
  };
  return at_most_high(at_least_low(select(b.simplified(less(position, 0)), position + size, position)));
}

Operands lower_slice(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Indices starts = call.has("starts") ? to_shape(call.integers("starts")) : integers_of(call.input(1));
  const Indices ends = call.has("ends") ? to_shape(call.integers("ends")) : integers_of(call.input(2));
  const Indices steps = call.has_input(4) ? integers_of(call.input(4)) : Indices(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    fail("it has {} starts, {} ends and {} steps", starts.size(), ends.size(), steps.size());
  }
  const std::vector<int> axes = listed_axes(call.known_integers("axes", 3), starts.size(), x);

  Shape shape = x.shape();
  Indices first(x.rank(), 0);
  Indices stride(x.rank(), 1);
  for (size_t k = 0; k < axes.size(); ++k) {
    const int axis = axes[k];
    const Expr& size = x.dim(axis);
    b.require(!equal(steps[k], 0), "its step is 0");
    const Expr step = steps[k].has_symbols() ? steps[k] : clamp(steps[k], -kLargestSize, kLargestSize);
    const Expr forward = b.simplified(less(0, step));
    const Expr high = select(forward, size, size - 1);
    const Expr start = slice_position(b, starts[k], size, 0, high);
    const Expr end = slice_position(b, ends[k], size, select(forward, 0, -1), high);
    Expr distance = select(forward, end - start, start - end);
    if (!b.holds(less_equal(0, distance)) && !(forward.is_true() && (start.is(0) || end == size))) {
      distance = maximum(distance, 0);
    }
    shape[axis] = b.size(ceil_div(distance, select(forward, step, -step)), b.typical_value(size));
    // Where the slice has elements, a start from the front was not clamped.
    first[axis] = forward.is_true() && starts[k].as_integer() >= 0 ? minimum(starts[k], kLargestSize) : start;
    stride[axis] = step;
  }
  return {b.map(x.dtype(), shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = first[axis] + i[axis] * stride[axis];
    return x.at(i);
  })};
}

/// Moves the elements of `x` by `before` along each axis, into a tensor of `shape` that is `filler`
/// elsewhere.
Operand shift_into(const Operand& x, const Shape& shape, const Indices& before, const Expr& filler) {
  return x.builder().map(x.dtype(), shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = i[axis] - before[axis];
    const Expr inside = all_in_range(i, x.shape());
    return filler == like(filler, 0) ? x.at(i, inside) : select(inside, x.at(i, inside), filler);
  });
}

/// The position within [0, size) that a padding mode reads for `position`.
Expr padded_position(std::string_view mode, const Expr& position, const Expr& size) {
  if (mode == "edge") return clamp(position, 0, size - 1);
  if (mode == "wrap") return floor_mod(position, size);
  const Expr period = maximum(2 * size - 2, 1);
  const Expr phase = floor_mod(position, period);
  return minimum(phase, period - phase);
}

Operands lower_pad(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Indices pads = call.has("pads") ? to_shape(call.integers("pads")) : integers_of(call.input(1));
  const std::optional<Dims> given = call.known_integers("axes", 3);
  const size_t count = given ? given->size() : x.rank();
  if (pads.size() != 2 * count) fail("it has {} pads for {} axes", pads.size(), count);
  const std::vector<int> axes = listed_axes(given, count, x);

  Shape shape = x.shape();
  Indices before(x.rank(), 0);
  Indices after(x.rank(), 0);
  for (size_t k = 0; k < count; ++k) {
    before[axes[k]] = pads[k];
    after[axes[k]] = pads[k + count];
    shape[axes[k]] = b.size(shape[axes[k]] + pads[k] + pads[k + count], b.typical_value(shape[axes[k]]));
  }
  if (std::all_of(pads.begin(), pads.end(), [](const Expr& pad) { return pad.is(0); })) return {x};

  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const bool has_filler = call.has_input(2) && !is_empty(call.input(2).shape());
    const Expr filler = has_filler ? call.input(2).scalar() : constant(x.dtype(), call.real("value", 0));
    return {shift_into(x, shape, before, cast(filler, x.dtype()))};
  }
  return {b.map(x.dtype(), shape, [&](Indices i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (before[axis].is(0) && after[axis].is(0)) continue;
      // Negative pads crop first, and what is left is repeated.
      const Expr cropped = maximum(-before[axis], 0);
      const Expr left = x.dim(axis) - cropped - maximum(-after[axis], 0);
      b.require(less(0, left) || equal(shape[axis], 0), "axis {} has no elements to pad with", {axis});
      i[axis] = cropped + padded_position(mode, i[axis] - maximum(before[axis], 0), left);
    }
    return x.at(i);
  })};
}

Operands lower_center_crop_pad(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const Shape sizes = sizes_of(call.input(1));
  const std::optional<Dims> given = call.has("axes") ? std::optional(call.integers("axes")) : std::nullopt;
  const std::vector<int> axes = listed_axes(given, sizes.size(), x);
  Shape shape = x.shape();
  Indices before(x.rank(), 0);
  for (size_t k = 0; k < axes.size(); ++k) {
    shape[axes[k]] = sizes[k];
    before[axes[k]] = (sizes[k] - x.dim(axes[k])) / 2;
  }
  return {shift_into(x, shape, before, constant(x.dtype(), 0.0))};
}

Operands lower_depth_to_space(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 4);
  const int64_t block = call.count("blocksize");
  const Expr channels = exact_quotient(b, x.dim(1), block * block);
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  return {b.map(x.dtype(), {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block}, [&](const Indices& i) {
    const Expr cell = floor_mod(i[2], block) * block + floor_mod(i[3], block);
    const Expr channel = depth_first ? cell * channels + i[1] : i[1] * (block * block) + cell;
    return x.at({i[0], channel, floor_div(i[2], block), floor_div(i[3], block)});
  })};
}

Operands lower_space_to_depth(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 4);
  const int64_t block = call.count("blocksize");
  const Shape shape = {x.dim(0), x.dim(1) * (block * block), exact_quotient(b, x.dim(2), block),
                       exact_quotient(b, x.dim(3), block)};
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  return {b.map(x.dtype(), shape, [&](const Indices& i) {
    const Expr cell = depth_first ? floor_div(i[1], x.dim(1)) : floor_mod(i[1], block * block);
    const Expr channel = depth_first ? floor_mod(i[1], x.dim(1)) : floor_div(i[1], block * block);
    return x.at(
        {i[0], channel, i[2] * block + floor_div(cell, block), i[3] * block + floor_mod(cell, block)});
  })};
}

Operands lower_trilu(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 2);
  const Expr diagonal = call.has_input(1) ? to_index(call.input(1).scalar()) : Expr(0);
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr offset = i[i.size() - 1] - i[i.size() - 2];
    return x.at(i, call.flag("upper", true) ? less_equal(diagonal, offset) : less_equal(offset, diagonal));
  })};
}

}  // namespace

Operators movement_operators() {
  return {
      {"Identity", lower_identity},
      {"Reshape", lower_reshape, "allowzero"},
      {"Flatten", lower_flatten, "axis"},
      {"Squeeze", lower_squeeze, "axes", "Without axes, a size that comes from data must not be 1."},
      {"Unsqueeze", lower_unsqueeze, "axes"},
      {"Transpose", lower_transpose, "perm"},
      {"Expand", lower_expand},
      {"Tile", lower_tile},
      {"Concat", lower_concat, "axis"},
      {"Split", lower_split, "axis num_outputs split"},
      {"Slice", lower_slice, "axes ends starts"},
      {"Pad", lower_pad, "mode pads value"},
      {"CenterCropPad", lower_center_crop_pad, "axes"},
      {"DepthToSpace", lower_depth_to_space, "blocksize mode"},
      {"SpaceToDepth", lower_space_to_depth, "blocksize mode"},
      {"Trilu", lower_trilu, "upper"},
  };
}

}  // namespace ferrule::onnx
