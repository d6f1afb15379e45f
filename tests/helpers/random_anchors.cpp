// Random reductions, convolutions, matrix products, sorts and running combinations.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "helpers/random_builder.h"

namespace ferrule::testing {
namespace {

/// Bounds the multiplications of one node, per element that a value may have.
constexpr int64_t kMostWorkPerElement = 60;

Operand scaled_by(RandomBuilder& builder, const Operand& x, const Expr& count, double magnitude) {
  const Expr value = x.broadcast(0, x.shape);
  return builder.map({x}, x.rounded(magnitude), value / cast(maximum(count, 1), value.dtype()));
}

/// Sums of floats are means, divided before or after the sum.
Operand reduced(RandomBuilder& builder, const Operand& x, const std::vector<bool>& axes, Combine combine,
                bool keep_axes) {
  Operand result = x.with_shape({});
  Reduce reduce{combine};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis] || keep_axes) result.shape.push_back(axes[axis] ? 1 : x.shape[axis]);
  }
  std::vector<Expr> indices;
  for (int axis = 0, kept = 0; axis < x.rank(); ++axis) {
    const int id = axes[axis] ? result.rank() + static_cast<int>(reduce.extents.size()) : kept;
    indices.push_back(index(id, x.shape[axis]));
    if (axes[axis]) reduce.extents.push_back(x.shape[axis]);
    if (!axes[axis] || keep_axes) ++kept;
  }
  reduce.body = x.at(0, indices);
  if (!is_float(x.dtype) || combine != Combine::Sum) return builder.add(reduce, {x}, result);

  const Expr count = product(reduce.extents);
  if (builder.chance(30)) {
    reduce.body = reduce.body / cast(maximum(count, 1), reduce.body.dtype());
    return builder.add(reduce, {x}, result.rounded(x.magnitude));
  }
  const double largest_sum = x.magnitude * static_cast<double>(builder.largest_size(reduce.extents));
  return scaled_by(builder, builder.add(reduce, {x}, result.rounded(largest_sum)), count, x.magnitude);
}

/// Only then can a maximum be finite.
bool is_never_empty(const Expr& extent) { return extent.bounds().min > 0; }

/// A value that a convolution or a matrix product can take, or a new input.
Operand product_operand(RandomBuilder& builder, int least_rank, int depth_axis) {
  const auto found = builder.pick([&](const Operand& x) {
    return x.rank() >= least_rank && (is_float(x.dtype) || x.dtype == DType::I32) && x.magnitude <= 8 &&
           x.shape[(depth_axis + x.rank()) % x.rank()].as_integer();
  });
  if (found && builder.chance(85)) return *found;
  const DType dtype = builder.chance(5) ? DType::I32 : builder.float_type();
  Shape shape = builder.shape(builder.chance(60) ? 4 : builder.between(least_rank, 5));
  Expr& depth = shape[(depth_axis + shape.size()) % shape.size()];
  if (!depth.as_integer()) depth = 3;
  return builder.input(dtype, shape);
}

/// Weights that keep the size of what they multiply. At times they are computed from an input.
Operand product_weights(RandomBuilder& builder, DType dtype, const Dims& dims, int64_t depth) {
  const int64_t divisor = std::max<int64_t>(1, std::lround(std::sqrt(depth)));
  if (builder.chance(85)) return builder.weights(dtype, dims, 1.3 / static_cast<double>(divisor));
  const Operand raw = builder.input(dtype, to_shape(dims));
  return is_float(dtype) ? scaled_by(builder, raw, 2 * divisor, 1) : raw;
}

/// What follows a convolution in real networks: a scale and a shift for each channel, and an activation.
void add_channel_epilogue(RandomBuilder& builder, Operand y) {
  const Dims channels{*y.shape[1].as_integer()};
  for (int left = builder.between(0, 3); left > 0; --left) {
    const Operand factor = builder.weights(y.dtype, channels, 1.2);
    const Operand shift = builder.weights(y.dtype, channels, 0.7);
    const Expr value = y.broadcast(0, y.shape);
    const Expr a = factor.at(1, {index(1, y.shape[1])});
    const Expr b = shift.at(2, {index(1, y.shape[1])});
    const Expr body = builder.one_of({value * a + b, (value - b) * a, value + b + a, b - a * value});
    y = builder.map({y, factor, shift}, y, body);
  }
  if (builder.chance(60)) random_elementwise(builder, y);
}

}  // namespace

void add_reduction(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  std::vector<bool> axes;
  bool has_terms = true;
  for (const Expr& extent : x.shape) {
    axes.push_back(builder.chance(45));
    has_terms = has_terms && (!axes.back() || is_never_empty(extent));
  }
  Combine combine =
      builder.one_of({Combine::Sum, Combine::Sum, Combine::Product, Combine::Max, Combine::Min});
  if (x.dtype == DType::Bool) combine = builder.one_of({Combine::Max, Combine::Min});
  if (is_float(x.dtype) && (combine == Combine::Product || !has_terms)) combine = Combine::Sum;
  reduced(builder, x, axes, combine, builder.chance(50));
}

Operand random_normalization(RandomBuilder& builder, const Operand& x) {
  if (!is_float(x.dtype) || x.rank() == 0 || x.magnitude > 8) return x;
  const int axis = builder.chance(70) ? x.rank() - 1 : builder.between(0, x.rank() - 1);
  std::vector<bool> axes(x.rank());
  axes[axis] = true;
  const bool is_softmax = is_never_empty(x.shape[axis]) && builder.chance(50);

  const Operand center = reduced(builder, x, axes, is_softmax ? Combine::Max : Combine::Sum, true);
  const Expr centered = x.broadcast(0, x.shape) - center.broadcast(1, x.shape);
  const Operand top =
      builder.map({x, center}, x.rounded(x.magnitude), is_softmax ? unary(Op::Exp, centered) : centered);
  const Expr value = top.broadcast(0, x.shape);
  const Operand terms =
      is_softmax ? top : builder.map({top}, x.rounded(x.magnitude * x.magnitude), value * value);
  const Operand mean = reduced(builder, terms, axes, Combine::Sum, true);
  const Expr bottom = mean.broadcast(1, x.shape);
  const Expr divisor =
      is_softmax ? bottom * cast(x.shape[axis], bottom.dtype()) : unary(Op::Sqrt, bottom + like(bottom, 1));
  return builder.map({top, mean}, x.rounded(2), value / divisor);
}

void add_normalization(RandomBuilder& builder) { random_normalization(builder, builder.pick_float(1)); }

void add_pooling(RandomBuilder& builder) {
  const Operand x = builder.pick_float(3);
  if (!std::all_of(x.shape.begin() + 2, x.shape.end(), is_never_empty)) return;
  Reduce reduce{builder.one_of({Combine::Max, Combine::Sum})};
  Shape shape = x.shape;
  std::vector<Expr> indices = indices_over(shape);
  Expr inside = boolean(true);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int window = builder.between(1, 3);
    const int stride = builder.between(1, 2);
    const int before = builder.between(0, window - 1);
    shape[axis] = ceil_div(x.shape[axis], stride);
    indices[axis] = index(axis, shape[axis]) * stride + index(x.rank() + axis - 2, window) - before;
    inside = inside && in_range(indices[axis], x.shape[axis]);
    reduce.extents.emplace_back(window);
  }
  const Expr value = x.at(0, indices, inside);
  if (reduce.combine == Combine::Max) {
    reduce.body = select(inside, value, neutral_element(Combine::Max, value.dtype()));
    builder.add(reduce, {x}, x.with_shape(shape));
  } else {
    reduce.body = value / cast(product(reduce.extents), value.dtype());
    builder.add(reduce, {x}, x.with_shape(shape).rounded(x.magnitude));
  }
}

void add_convolution(RandomBuilder& builder) {
  const Operand x = product_operand(builder, 3, 1);
  const int64_t channels = *x.shape[1].as_integer();
  Conv conv;
  conv.groups = builder.chance(70) ? 1 : builder.one_of<int64_t>({2, 4, channels, channels});
  if (conv.groups == 0 || channels % conv.groups != 0) conv.groups = 1;
  const int64_t filters =
      conv.groups == 1 ? *builder.channels().as_integer() : conv.groups * builder.one_of({1, 1, 2, 8});

  Dims filter_dims{filters, channels / conv.groups};
  Shape shape{x.shape[0], filters};
  const int usual_window = builder.one_of({1, 1, 3, 3, 2, 5, 7});
  const int usual_stride = builder.one_of({1, 1, 2});
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int window = builder.chance(80) ? usual_window : builder.between(1, 4);
    const int dilation = builder.chance(85) ? 1 : 2;
    const int reach = (window - 1) * dilation;
    const int before = builder.chance(60) ? reach / 2 : builder.between(0, 3);
    const int after = std::max(builder.chance(60) ? reach / 2 : builder.between(0, 2),
                               reach + 1 - before - static_cast<int>(x.shape[axis].bounds().min));
    conv.strides.push_back(builder.chance(85) ? usual_stride : builder.between(1, 3));
    conv.dilations.push_back(dilation);
    conv.pads_before.emplace_back(before);
    filter_dims.push_back(window);
    shape.push_back(floor_div(x.shape[axis] + (before + after - reach - 1), conv.strides.back()) + 1);
    if (builder.chance(15) && is_never_empty(x.shape[axis])) {
      // ONNX's SAME padding, which depends on the size.
      shape.back() = ceil_div(x.shape[axis], conv.strides.back());
      const Expr padding = (shape.back() - 1) * conv.strides.back() + reach + 1 - x.shape[axis];
      conv.pads_before.back() = floor_div(maximum(padding, 0), 2);
    }
  }
  const int64_t depth = element_count(filter_dims) / filters;
  if (builder.largest_size(shape) * (depth + 15) > kMostWorkPerElement * builder.options().most_elements)
    return;

  const Operand weights = product_weights(builder, x.dtype, filter_dims, depth);
  const Operand result = x.with_shape(shape).rounded(std::max(x.magnitude, 2.0));
  add_channel_epilogue(builder, builder.add(conv, {x, weights}, result));
  // Shared weights must survive a pass that folds a scale into one of their users.
  if (builder.chance(10))
    add_channel_epilogue(builder, builder.add(conv, {random_elementwise(builder, x), weights}, result));
}

void add_matmul(RandomBuilder& builder) {
  const Operand a = product_operand(builder, 2, -1);
  const int rank = a.rank();
  const int64_t depth = *a.shape.back().as_integer();
  std::vector<int> swap_last(rank);
  std::iota(swap_last.begin(), swap_last.end(), 0);
  std::swap(swap_last[rank - 1], swap_last[rank - 2]);

  Shape shape = a.shape;
  if (builder.chance(25) && is_float(a.dtype)) {
    // As in attention: both operands come from one value, and the second product's depth may be a symbol.
    shape.back() = a.shape[rank - 2];
    if (!builder.fits(shape)) return;
    const Operand keys = transposed(builder, random_normalization(builder, a), swap_last);
    const Operand scores = builder.add(MatMul{}, {a, keys}, a.with_shape(shape).rounded(1e3));
    const Operand weights = scaled_by(builder, scores, 4 * depth, a.magnitude);
    if (builder.chance(50))
      scaled_by(builder, builder.add(MatMul{}, {weights, a}, a.rounded(1e3)), shape.back() * 2, a.magnitude);
    return;
  }

  Dims dims(rank, 1);
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (builder.chance(75)) continue;
    dims[axis] = a.shape[axis].is(1) ? 2 : a.shape[axis].as_integer().value_or(1);
    if (a.shape[axis].is(1)) shape[axis] = 2;
  }
  dims[rank - 2] = depth;
  dims[rank - 1] = *builder.channels().as_integer();
  shape.back() = dims.back();
  if (builder.largest_size(shape) * (depth + 15) > kMostWorkPerElement * builder.options().most_elements)
    return;
  const bool is_transposed = builder.chance(35);
  if (is_transposed) std::swap(dims[rank - 1], dims[rank - 2]);
  Operand b = product_weights(builder, a.dtype, dims, depth);
  if (is_transposed) b = transposed(builder, b, swap_last);
  const Operand result = builder.add(MatMul{}, {a, b}, a.with_shape(shape).rounded(a.magnitude));
  if (builder.chance(60)) random_elementwise(builder, result);
}

void add_sort(RandomBuilder& builder) {
  const auto x = builder.pick([](const Operand& operand) { return operand.exact && operand.rank() > 0; });
  if (!x) return;
  const Operand order = builder.add(Sort{builder.chance(50)}, {*x}, {0, DType::I64, x->shape, true});
  std::vector<Expr> indices = indices_over(x->shape);
  indices.back() = order.broadcast(1, x->shape);
  if (builder.chance(70)) builder.map({*x, order}, *x, x->at(0, indices));
}

void add_prefix(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  if (x.dtype == DType::Bool || builder.chance(40)) {
    builder.add(Prefix{builder.one_of({Combine::Max, Combine::Min})}, {x}, x);
  } else if (is_float(x.dtype)) {
    builder.add(Prefix{Combine::Sum}, {scaled_by(builder, x, x.shape.back(), x.magnitude)},
                x.rounded(x.magnitude));
  } else {
    builder.add(Prefix{builder.one_of({Combine::Sum, Combine::Product})}, {x}, x);
  }
}

}  // namespace ferrule::testing
