#include "onnx/ops/window.h"

namespace ferrule::onnx {
namespace {

Window pooling_window(const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 3);
  if (!call.has("kernel_shape")) fail("its attribute 'kernel_shape' is missing");
  return {call, to_shape(axis_attribute(call, "kernel_shape", x.rank() - 2, 1))};
}

struct Pool {
  /// One tap of the window for one output.
  struct Tap {
    Indices output;
    /// Spatial.
    Indices position;
    Expr inside;
    /// Zero in the padding.
    Expr value;
  };

  Operand x;
  Window window;
  Shape shape;

  Pool(Builder& b, const Call& call) : x(call.input(0)), window(pooling_window(call)) {
    shape = joined(part(x.shape(), 0, 2), window.slide_over(b, call, part(x.shape(), 2)));
  }

  Operand reduce(Combine combine, const std::function<Expr(const Tap&)>& term) const {
    return x.builder().reduce(combine, shape, window.kernel, [&](const Indices& i, const Indices& k) {
      const Indices position = window.position(part(i, 2), k);
      const Expr inside = all_in_range(position, part(x.shape(), 2));
      return term({i, position, inside, x.at(joined(part(i, 0, 2), position), inside)});
    });
  }

  /// How many taps of an output's window lie in the input, or in the input and its padding.
  Expr taps_within(const Indices& output, bool padding) const {
    const Indices first = window.position(part(output, 2), Indices(window.rank(), 0));
    Expr count = 1;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const Expr low = padding ? -window.pads_before[axis] : Expr(0);
      const Expr high = x.dim(axis + 2) + (padding ? window.pads_after[axis] : Expr(0));
      const Expr begin = maximum(ceil_div(low - first[axis], window.dilations[axis]), 0);
      const Expr end = minimum(ceil_div(high - first[axis], window.dilations[axis]), window.kernel[axis]);
      count = count * maximum(end - begin, 1);
    }
    return count;
  }
};

Operand maxima_of(const Pool& pool) {
  return pool.reduce(Combine::Max, [](const Pool::Tap& tap) {
    return select(tap.inside, tap.value, neutral_element(Combine::Max, tap.value.dtype()));
  });
}

/// For each maximum, its first place in the input as a flat index.
Operand places_of_maxima(const Pool& pool, bool column_major) {
  // Not the node's own first output: a lower precision may round that, and it would then equal no element.
  const Operand maxima = maxima_of(pool);
  Builder& b = pool.x.builder();
  const Shape image = part(pool.x.shape(), 2);
  const Operand first = pool.reduce(Combine::Min, [&](const Pool::Tap& tap) {
    const Expr wins = tap.inside && (equal(tap.value, maxima.at(tap.output)) || is_nan(tap.value));
    return select(wins, flatten_indices(tap.position, image), product(image) - 1);
  });
  return b.map(DType::I64, pool.shape, [&](const Indices& i) {
    Expr place = first.at(i);
    if (column_major) {
      const Indices position = unflatten_offset(place, image);
      place =
          flatten_indices(Indices(position.rbegin(), position.rend()), Shape(image.rbegin(), image.rend()));
    }
    return (i[0] * pool.x.dim(1) + i[1]) * product(image) + place;
  });
}

Operands lower_max_pool(Builder& b, const Call& call) {
  const Pool pool(b, call);
  Operands outputs = {convert(maxima_of(pool), pool.x.dtype())};
  if (call.wants_output(1)) outputs.push_back(places_of_maxima(pool, call.flag("storage_order")));
  return outputs;
}

Operands lower_average_pool(Builder& b, const Call& call) {
  expect_float(call.input(0));
  const Pool pool(b, call);
  const Operand sums = pool.reduce(Combine::Sum, [](const Pool::Tap& tap) { return tap.value; });
  return {b.map(pool.x.dtype(), pool.shape, [&](const Indices& i) {
    const bool padding = call.flag("count_include_pad");
    const Expr count =
        padding && !call.flag("ceil_mode") ? product(pool.window.kernel) : pool.taps_within(i, padding);
    return sums.at(i) / cast(count, sums.dtype());
  })};
}

Expr raised(const Expr& x, int64_t p) {
  if (p == 2) return square(x);
  return p == 1 ? abs(x) : binary(Op::Pow, abs(x), like(x, static_cast<double>(p)));
}

Operand root_of(const Operand& sums, int64_t p, DType dtype) {
  return map_elements(sums, dtype, [&](const Expr& x) {
    return p == 2 ? sqrt(x) : binary(Op::Pow, x, like(x, 1 / static_cast<double>(p)));
  });
}

Operands lower_lp_pool(Builder& b, const Call& call) {
  expect_float(call.input(0));
  const Pool pool(b, call);
  const int64_t p = call.count("p", 2);
  return {root_of(pool.reduce(Combine::Sum, [&](const Pool::Tap& tap) { return raised(tap.value, p); }), p,
                  pool.x.dtype())};
}

Operand pool_globally(const Operand& x, Combine combine, const std::function<Expr(const Expr&)>& term) {
  expect_float(x);
  expect_rank_from(x, 2);
  return reduce_axes(x.builder(), combine, x.shape(), axis_range(2, x.rank()),
                     [&](const Indices& i) { return term(x.at(i)); });
}

Operands lower_global_average_pool(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const Operand sums = pool_globally(x, Combine::Sum, [](const Expr& value) { return value; });
  return {map_elements(sums, x.dtype(), [&](const Expr& sum) {
    return sum / cast(product(part(x.shape(), 2)), sum.dtype());
  })};
}

Operands lower_global_max_pool(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  return {convert(pool_globally(x, Combine::Max, [](const Expr& value) { return value; }), x.dtype())};
}

Operands lower_global_lp_pool(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const int64_t p = call.count("p", 2);
  return {root_of(pool_globally(x, Combine::Sum, [&](const Expr& value) { return raised(value, p); }), p,
                  x.dtype())};
}

Operands lower_max_unpool(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand places = conform(call.input(1), x.shape(), "the indices");
  const Window window = pooling_window(call);
  Shape shape = x.shape();
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = b.size((shape[axis + 2] - 1) * window.strides[axis] + window.kernel[axis] -
                             window.pads_before[axis] - window.pads_after[axis]);
  }
  // The indices count in the shape that the window implies. A stated shape pads that at the end of each axis.
  const Shape stated =
      call.has_input(2) ? sizes_of(conform(call.input(2), {x.rank()}, "the output shape")) : shape;
  return {b.scatter(filled(b, x.dtype(), stated, 0), x.shape(), std::nullopt,
                    [&](const Indices& i) -> Builder::Update {
                      const Expr place = to_index(places.at(i));
                      const Indices target = unflatten_offset(place, shape);
                      const Expr valid = in_range(place, product(shape)) && all_in_range(target, stated);
                      return {target, x.at(i), check(valid, valid)};
                    })};
}

}  // namespace

Operators pooling_operators() {
  return {
      {"MaxPool", lower_max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
      {"AveragePool", lower_average_pool,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"LpPool", lower_lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"GlobalAveragePool", lower_global_average_pool},
      {"GlobalMaxPool", lower_global_max_pool},
      {"GlobalLpPool", lower_global_lp_pool, "p"},
      {"MaxUnpool", lower_max_unpool, "kernel_shape pads strides",
       "With `output_shape`, indices count in the unpadded shape, as in ONNX's reference."},
  };
}

}  // namespace ferrule::onnx
