// Random arithmetic, conversions and selections.
#include <algorithm>

#include "helpers/random_builder.h"

namespace ferrule::testing {
namespace {

/// Larger values are squashed before they are used, so that errors stay on the scale of 1.
constexpr double kLargestMagnitude = 5;

Operand float_unary(RandomBuilder& builder, const Operand& x) {
  const Expr value = x.broadcast(0, x.shape);
  const auto number = [&](double constant) { return like(value, constant); };
  const auto smooth = [&](const Expr& body, double magnitude) {
    return builder.map({x}, x.rounded(magnitude), body);
  };
  if (x.magnitude > kLargestMagnitude) return smooth(unary(Op::Tanh, value * number(2 / x.magnitude)), 1);
  switch (builder.between(0, 11)) {
    case 0:
    case 1: return builder.map({x}, x, maximum(value, number(0)));
    case 2: return builder.map({x}, x, unary(builder.one_of({Op::Neg, Op::Abs}), value));
    case 3: return builder.map({x}, x, minimum(maximum(value, number(-0.5)), number(1.5)));
    case 4: return smooth(unary(builder.one_of({Op::Tanh, Op::Erf, Op::Sin, Op::Atan}), value), 1);
    case 5: return smooth(number(1) / (number(1) + unary(Op::Exp, -value)), 1);
    case 6:
      return smooth(value * number(0.5) * (number(1) + unary(Op::Erf, value * number(0.7071))), x.magnitude);
    case 7: return smooth(unary(builder.one_of({Op::Sqrt, Op::Log}), value * value + number(1)), x.magnitude);
    case 8: return smooth(value * number(0.75) + number(0.3), x.magnitude);
    case 9: return smooth(select(less(value, number(0)), value * number(0.1), value), x.magnitude);
    case 10:
      return builder.map({x}, x, x.exact ? unary(builder.one_of({Op::Floor, Op::Round}), value) : value);
    default: return builder.map({x}, x, value);
  }
}

Operand float_binary(RandomBuilder& builder, const Operand& x, const Operand& y) {
  const Expr a = x.broadcast(0, x.shape);
  const Expr b = y.broadcast(1, x.shape);
  const double larger = std::max(x.magnitude, y.magnitude);
  Operand result = x.rounded(larger);
  switch (builder.between(0, 5)) {
    case 0:
    case 1: return builder.map({x, y}, x.rounded(1.4 * larger), a + b);
    case 2: return builder.map({x, y}, x.rounded(1.4 * larger), b - a);
    case 3: return builder.map({x, y}, x.rounded(0.7 * x.magnitude * y.magnitude), a * b);
    case 4: return builder.map({x, y}, result, a / (unary(Op::Abs, b) + like(b, 1)));
    default:
      result.exact = x.exact && y.exact;
      return builder.map({x, y}, result, binary(builder.one_of({Op::Min, Op::Max}), a, b));
  }
}

}  // namespace

Operand random_elementwise(RandomBuilder& builder, const Operand& x) {
  if (is_float(x.dtype) && (x.magnitude > kLargestMagnitude || builder.chance(50)))
    return float_unary(builder, x);
  const Operand y = builder.partner(x.dtype, x.shape);
  if (is_float(x.dtype))
    return y.magnitude > kLargestMagnitude ? float_unary(builder, x) : float_binary(builder, x, y);
  const Op op = x.dtype == DType::Bool
                    ? builder.one_of({Op::And, Op::Or, Op::Xor})
                    : builder.one_of({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem, Op::FloorMod, Op::Min,
                                      Op::Max, Op::Xor, Op::ShiftLeft, Op::ShiftRight});
  return builder.map({x, y}, x, binary(op, x.broadcast(0, x.shape), y.broadcast(1, x.shape)));
}

void add_elementwise(RandomBuilder& builder) {
  const Operand x = builder.pick_any();
  const Operand first = random_elementwise(builder, x);
  if (!is_float(x.dtype) || x.magnitude > kLargestMagnitude || !builder.chance(25)) return;
  // A diamond: two paths from one value that meet again.
  float_binary(builder, first, float_unary(builder, x));
}

void add_conversion(RandomBuilder& builder) {
  const Operand x = builder.pick_any();
  Operand result = x;
  Expr value = x.broadcast(0, x.shape);
  if (x.exact && builder.chance(50)) {
    result.dtype =
        builder.one_of({DType::Bool, DType::I8, DType::U8, DType::I16, DType::I32, DType::U32, DType::I64});
  } else {
    result.dtype = builder.chance(30) ? builder.one_of({DType::F16, DType::F64}) : builder.float_type();
    if (is_integer(x.dtype)) value = floor_mod(value, 3);
    if (!is_float(x.dtype)) result.magnitude = 2;
  }
  builder.map({x}, result, cast(value, result.dtype));
}

void add_selection(RandomBuilder& builder) {
  const auto x =
      builder.pick([](const Operand& operand) { return operand.exact && operand.dtype != DType::Bool; });
  if (!x) return;
  const Shape& shape = x->shape;
  const Expr value = x->broadcast(0, shape);
  const Expr condition = binary(builder.one_of({Op::Less, Op::LessEqual, Op::Equal}), value, like(value, 1));
  const Operand mask = builder.map({*x}, {0, DType::Bool, shape, true}, condition);
  const Operand a = builder.partner(DType::F32, shape);
  const Operand b = builder.partner(DType::F32, shape);
  builder.map({mask, a, b}, {0, DType::F32, shape, a.exact && b.exact, std::max(a.magnitude, b.magnitude)},
              select(mask.broadcast(0, shape), a.broadcast(1, shape), b.broadcast(2, shape)));
}

}  // namespace ferrule::testing
