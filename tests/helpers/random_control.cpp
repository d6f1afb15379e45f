// Random branches, loops and sizes that depend on data.
#include <algorithm>

#include "helpers/random_builder.h"

namespace ferrule::testing {
namespace {

using Operands = std::vector<Operand>;

/// A few operations that keep the type and the shape. None at all makes a body return its input.
Operand random_chain(RandomBuilder& builder, Operand x) {
  for (int left = builder.between(0, 3); left > 0; --left) {
    x = builder.chance(80) ? random_elementwise(builder, x) : random_normalization(builder, x);
  }
  return x;
}

/// An int64 scalar in [0, 3] that differs between the sets of inputs.
Operand count_from_data(RandomBuilder& builder) {
  const Operand flags = builder.input(DType::Bool, {3});
  const Reduce sum{Combine::Sum, {3}, cast(flags.at(0, {index(0, 3)}), DType::I64)};
  return builder.add(sum, {flags}, {0, DType::I64, {}, true});
}

Expr symbol_from_data(RandomBuilder& builder) {
  const Bounds bounds{0, builder.chance(50) ? 3 : kLargestSize};
  const int id = builder.inner_symbol(bounds, 3);
  builder.add_control(BindSymbol{id}, {count_from_data(builder)}, {});
  return symbol(id, bounds);
}

}  // namespace

void add_counted_slice(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  const int axis = builder.between(0, x.rank() - 1);
  const Expr count = symbol_from_data(builder);
  builder.add_control(Require{less_equal(count, 3), "the count is {}", {count}}, {}, {});
  Shape shape = x.shape;
  shape[axis] = minimum(shape[axis], count);
  builder.map({x}, x.with_shape(shape), x.at(0, indices_over(shape)));
}

void add_branch(RandomBuilder& builder) {
  const Operand x = builder.pick_any();
  const Operand condition =
      builder.chance(80) ? builder.input(DType::Bool, {}) : builder.weights(DType::Bool, {1}, 2);
  double magnitude = 0;
  const auto branch = [&](const Operands& inputs) {
    const Operand result = random_chain(builder, inputs[0]);
    magnitude = std::max(magnitude, result.magnitude);
    return Operands{result};
  };
  const If operation{builder.body({x}, branch), builder.body({x}, branch), {}};
  builder.add(operation, {condition, x}, x.rounded(magnitude));
}

void add_loop(RandomBuilder& builder) {
  const Operand x = builder.pick_float();
  if (x.rank() > 4 || x.magnitude > 5) return;
  Loop loop;
  loop.carried = 1;
  loop.trips = builder.chance(50) ? symbol_from_data(builder) : Expr(builder.between(0, 3));
  loop.iteration = builder.inner_symbol({0, kLargestSize}, 2);
  const Operand state = x.rounded(std::max(x.magnitude, 1.0));
  Operand stack;
  loop.body = builder.body({state, x}, [&](const Operands& inputs) {
    const Operand step = random_chain(builder, inputs[0]);
    const Expr mixed = step.broadcast(0, x.shape) + inputs[1].broadcast(1, x.shape);
    const Expr iteration = cast(symbol(loop.iteration), mixed.dtype());
    // A contraction, so that errors do not grow from one iteration to the next.
    const Expr next = unary(Op::Sin, (mixed + iteration) * like(mixed, 0.5 / std::max(step.magnitude, 1.0)));
    stack = step;
    return Operands{builder.map({step, inputs[1]}, state, next), step};
  });
  stack.exact = false;
  stack.shape.insert(stack.shape.begin(), loop.trips);
  builder.add_control(loop, {x, x}, {state, stack});
}

}  // namespace ferrule::testing
