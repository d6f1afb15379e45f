#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

bool contains(const std::vector<int>& axes, int axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

/// Combines `term` over some axes of `shape`, which the result keeps with size 1 or drops.
Operand reduce_some(Builder& b, Combine combine, const Shape& shape, const std::vector<int>& axes, bool keep,
                    const Builder::Formula& term) {
  Shape kept;
  Shape extents;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (contains(axes, axis)) extents.push_back(shape[axis]);
    if (!contains(axes, axis) || keep) kept.push_back(contains(axes, axis) ? Expr(1) : shape[axis]);
  }
  return b.reduce(combine, kept, extents, [&](const Indices& outer, const Indices& inner) {
    Indices i;
    size_t used = 0;
    for (int axis = 0; axis < shape.size(); ++axis) {
      i.push_back(contains(axes, axis) ? inner[used++] : outer[keep ? axis : axis - used]);
    }
    return term(i);
  });
}

/// The input and axes of one of the Reduce operators.
struct Reduction {
  Operand x;
  std::vector<int> axes;
  bool keep = true;

  explicit Reduction(const Call& call) : x(call.input(0)), keep(call.flag("keepdims", true)) {
    for (const int64_t axis : call.known_integers("axes", 1).value_or(Dims{})) {
      if (!contains(axes, x.axis(axis))) axes.push_back(x.axis(axis));
    }
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  }

  Operand of(Combine combine, const std::function<Expr(const Expr&)>& term) const {
    return reduce_some(x.builder(), combine, x.shape(), axes, keep,
                       [&](const Indices& i) { return term(x.at(i)); });
  }
  Expr as_float(const Expr& value) const { return cast(value, float_type(x.dtype())); }
};

template <Combine kCombine>
Operands lower_reduce(Builder& /*b*/, const Call& call) {
  const Reduction reduction(call);
  return {convert(reduction.of(kCombine, [](const Expr& x) { return x; }), reduction.x.dtype())};
}

template <Expr (*kTerm)(const Expr&)>
Operands lower_reduce_sum_of(Builder& /*b*/, const Call& call) {
  const Reduction reduction(call);
  return {convert(reduction.of(Combine::Sum, kTerm), reduction.x.dtype())};
}

Operands lower_reduce_mean(Builder& /*b*/, const Call& call) {
  const Reduction reduction(call);
  Expr count = 1;
  for (const int axis : reduction.axes) count = count * reduction.x.dim(axis);
  const Operand sum =
      reduction.of(Combine::Sum, [](const Expr& x) { return is_float(x.dtype()) ? x : to_index(x); });
  return {map_elements(sum, reduction.x.dtype(), [&](const Expr& x) { return x / cast(count, x.dtype()); })};
}

Operands lower_reduce_l2(Builder& /*b*/, const Call& call) {
  const Reduction reduction(call);
  const Operand sum =
      reduction.of(Combine::Sum, [&](const Expr& x) { return square(reduction.as_float(x)); });
  return {map_elements(sum, reduction.x.dtype(), [](const Expr& x) { return sqrt(x); })};
}

Operands lower_reduce_log_sum(Builder& /*b*/, const Call& call) {
  const Reduction reduction(call);
  const Operand sum = reduction.of(Combine::Sum, [&](const Expr& x) { return reduction.as_float(x); });
  return {map_elements(sum, reduction.x.dtype(), [](const Expr& x) { return log(x); })};
}

Operands lower_reduce_log_sum_exp(Builder& b, const Call& call) {
  const Reduction reduction(call);
  const Operand& x = reduction.x;
  const auto value = [&](const Indices& i) { return reduction.as_float(x.at(i)); };
  const Operand largest = reduce_axes(b, Combine::Max, x.shape(), reduction.axes, value);
  // An infinite shift would turn an infinite result into NaN.
  const Operand shift = map_elements(largest, largest.dtype(), [](const Expr& top) {
    return select(less(abs(top), infinity_like(top)), top, like(top, 0));
  });
  const Operand sum =
      reduce_some(b, Combine::Sum, x.shape(), reduction.axes, reduction.keep,
                  [&](const Indices& i) { return exp(value(i) - shift.broadcast_at(i, x.shape())); });
  const Operand offset = reshape(shift, sum.shape());
  return {b.map(x.dtype(), sum.shape(), [&](const Indices& i) { return log(sum.at(i)) + offset.at(i); })};
}

template <Combine kExtreme>
Operands lower_arg_extreme(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  b.require(less(0, x.dim(axis)) || equal(product(removed(x.shape(), axis)), 0), "axis {} of {} is empty",
            {axis, x.shape()});
  const Operand position = position_of_extreme(x, axis, kExtreme, call.flag("select_last_index"));
  return {call.flag("keepdims", true) ? position : take(position, axis, 0)};
}

template <Combine kCombine>
Operands lower_cumulative(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(b.value_of(to_index(call.input(1).scalar()), "its axis"));
  const Expr& length = x.dim(axis);
  const int last = x.rank() - 1;
  const auto along = [&](const Expr& i) { return call.flag("reverse") ? length - 1 - i : i; };
  const Operand rows = b.map(joined(removed(x.shape(), axis), {length}), [&](const Indices& i) {
    const Expr position = call.flag("exclusive") ? i[last] - 1 : i[last];
    const Expr present = less_equal(0, position);
    return select(present, x.at(inserted(part(i, 0, last), axis, along(position)), present),
                  neutral_element(kCombine, compute_type(x.dtype())));
  });
  const Operand running = b.node(Prefix{kCombine}, {rows}, rows.dtype(), rows.shape());
  return {b.map(x.dtype(), x.shape(),
                [&](const Indices& i) { return running.at(joined(removed(i, axis), {along(i[axis])})); })};
}

}  // namespace

Operand reduce_axes(Builder& b, Combine combine, const Shape& shape, const std::vector<int>& axes,
                    const Builder::Formula& term) {
  return reduce_some(b, combine, shape, axes, true, term);
}

Operand position_of_extreme(const Operand& x, int axis, Combine extreme, bool last) {
  Builder& b = x.builder();
  const Operand best = reduce_axes(b, extreme, x.shape(), {axis}, [&](const Indices& i) { return x.at(i); });
  return reduce_axes(b, last ? Combine::Max : Combine::Min, x.shape(), {axis}, [&](const Indices& i) {
    const Expr wins = equal(x.at(i), best.at(replaced(i, axis, 0)));
    return select(wins || is_nan(x.at(i)), i[axis], last ? Expr(0) : x.dim(axis) - 1);
  });
}

Operators reduction_operators() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ReduceSum", lower_reduce<Combine::Sum>, kReduce},
      {"ReduceProd", lower_reduce<Combine::Product>, kReduce},
      {"ReduceMax", lower_reduce<Combine::Max>, kReduce},
      {"ReduceMin", lower_reduce<Combine::Min>, kReduce},
      {"ReduceMean", lower_reduce_mean, kReduce},
      {"ReduceL1", lower_reduce_sum_of<abs>, kReduce},
      {"ReduceL2", lower_reduce_l2, kReduce},
      {"ReduceSumSquare", lower_reduce_sum_of<square>, kReduce},
      {"ReduceLogSum", lower_reduce_log_sum, kReduce},
      {"ReduceLogSumExp", lower_reduce_log_sum_exp, kReduce},
      {"ArgMax", lower_arg_extreme<Combine::Max>, "axis keepdims select_last_index"},
      {"ArgMin", lower_arg_extreme<Combine::Min>, "axis keepdims select_last_index"},
      {"CumSum", lower_cumulative<Combine::Sum>, "exclusive reverse"},
      {"CumProd", lower_cumulative<Combine::Product>, "exclusive reverse"},
  };
}

}  // namespace ferrule::onnx
