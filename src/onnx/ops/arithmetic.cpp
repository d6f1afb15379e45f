#include "onnx/ops/common.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

using PairFunction = std::function<Expr(const Expr&, const Expr&)>;

Operand map_pair(const Operand& x, const Operand& y, DType dtype, const PairFunction& function) {
  Builder& b = x.builder();
  const Shape shape = b.broadcast(x.shape(), y.shape());
  return b.map(dtype, shape, [&](const Indices& i) {
    const Expr first = x.broadcast_at(i, shape);
    return function(first, y.broadcast_at(i, shape));
  });
}

void expect_number(const Operand& x) {
  if (x.dtype() == DType::Bool) fail("its input is bool, but must be a number");
}

void expect_bits(const Operand& x) {
  if (is_float(x.dtype())) fail("its input is {}, but must be an integer or bool", name_of(x.dtype()));
}

Operands same_type_pair(const Call& call, const PairFunction& function) {
  expect_same_type(call.input(0), call.input(1));
  return {map_pair(call.input(0), call.input(1), call.input(0).dtype(), function)};
}

template <Op kOp>
Operands lower_float_function(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  return {
      map_elements(x, x.dtype(), [&](const Expr& v) { return unary(kOp, cast(v, float_type(x.dtype()))); })};
}

template <Op kOp>
Operands lower_unary(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  kOp == Op::Not ? expect_bits(x) : expect_number(x);
  return {map_elements(x, x.dtype(), [](const Expr& v) { return unary(kOp, v); })};
}

template <Op kOp>
Operands lower_binary(Builder& /*b*/, const Call& call) {
  kOp >= Op::And ? expect_bits(call.input(0)) : expect_number(call.input(0));
  return same_type_pair(call, [](const Expr& x, const Expr& y) { return binary(kOp, x, y); });
}

/// Whether an expression is a size, or arithmetic on sizes that is not negative.
bool is_natural(const Builder& b, const Expr& x) {
  return x.dtype() == DType::I64 && !x.has_data() && b.holds(less_equal(0, x));
}

Operands lower_div(Builder& b, const Call& call) {
  expect_number(call.input(0));
  return same_type_pair(call, [&](const Expr& x, const Expr& y) {
    return is_natural(b, x) && is_natural(b, y) ? floor_div(x, y) : x / y;
  });
}

Operands lower_mod(Builder& /*b*/, const Call& call) {
  expect_number(call.input(0));
  return same_type_pair(call, [&](const Expr& x, const Expr& y) {
    if (call.flag("fmod")) return binary(Op::Rem, x, y);
    if (!is_float(x.dtype())) return floor_mod(x, y);
    const Expr rest = binary(Op::Rem, x, y);
    const Expr signs_differ = (less(rest, 0) && less(0, y)) || (less(0, rest) && less(y, 0));
    return select(signs_differ, rest + y, rest);
  });
}

Expr power(const Expr& base, const Expr& exponent) {
  if (!is_float(base.dtype()) && !is_float(exponent.dtype())) {
    return binary(Op::Pow, to_index(base), to_index(exponent));
  }
  Expr x = cast(base, float_type(base.dtype()));
  const Expr y = cast(exponent, x.dtype());
  if (y == like(y, 1)) return x;
  if (y == like(y, 2)) return x * x;
  if (y == like(y, 3)) return x * x * x;
  return binary(Op::Pow, x, y);
}

Operands lower_pow(Builder& /*b*/, const Call& call) {
  expect_number(call.input(0));
  return {map_pair(call.input(0), call.input(1), call.input(0).dtype(), power)};
}

Operands lower_bit_shift(Builder& /*b*/, const Call& call) {
  expect_bits(call.input(0));
  expect_number(call.input(0));
  const Op op = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::ShiftLeft : Op::ShiftRight;
  return same_type_pair(call, [&](const Expr& x, const Expr& y) { return binary(op, x, y); });
}

template <Op kOp, bool kSwapped = false>
Operands lower_comparison(Builder& /*b*/, const Call& call) {
  expect_same_type(call.input(0), call.input(1));
  return {map_pair(call.input(0), call.input(1), DType::Bool, [](const Expr& x, const Expr& y) {
    return kSwapped ? binary(kOp, y, x) : binary(kOp, x, y);
  })};
}

/// Combines all the inputs, and stores the result as `dtype`.
Operand combine_inputs(const Call& call, Op op, DType dtype) {
  const Operands& inputs = call.variadic_inputs();
  expect_number(inputs[0]);
  Operand total = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    total = map_pair(total, inputs[i], i + 1 == inputs.size() ? dtype : compute_type(dtype),
                     [&](const Expr& x, const Expr& y) { return binary(op, x, y); });
  }
  return total;
}

template <Op kOp>
Operands lower_variadic(Builder& /*b*/, const Call& call) {
  return {combine_inputs(call, kOp, call.input(0).dtype())};
}

Operands lower_mean(Builder& /*b*/, const Call& call) {
  const DType dtype = call.input(0).dtype();
  return {map_elements(combine_inputs(call, Op::Add, compute_type(dtype)), dtype, [&](const Expr& sum) {
    return sum / like(sum, static_cast<double>(call.inputs.size()));
  })};
}

Operands lower_reciprocal(Builder& /*b*/, const Call& call) {
  expect_float(call.input(0));
  return {map_elements(call.input(0), call.input(0).dtype(), [](const Expr& x) { return like(x, 1) / x; })};
}

Operands lower_sign(Builder& /*b*/, const Call& call) {
  expect_number(call.input(0));
  return {map_elements(call.input(0), call.input(0).dtype(), [](const Expr& x) {
    const Expr rest = is_unsigned_integer(x.dtype()) ? x : select(less(x, 0), like(x, -1), x);
    return select(less(0, x), like(x, 1), rest);
  })};
}

Operands lower_is_nan(Builder& /*b*/, const Call& call) {
  return {map_elements(call.input(0), DType::Bool, is_nan)};
}

Operands lower_is_inf(Builder& /*b*/, const Call& call) {
  expect_float(call.input(0));
  return {map_elements(call.input(0), DType::Bool, [&](const Expr& x) {
    return (boolean(call.flag("detect_positive", true)) && equal(x, infinity_like(x))) ||
           (boolean(call.flag("detect_negative", true)) && equal(x, -infinity_like(x)));
  })};
}

Operands lower_where(Builder& b, const Call& call) {
  const Operand condition = convert(call.input(0), DType::Bool);
  const Operand& x = call.input(1);
  const Operand& y = call.input(2);
  expect_same_type(x, y);
  const Shape shape = b.broadcast(condition.shape(), b.broadcast(x.shape(), y.shape()));
  return {b.map(x.dtype(), shape, [&](const Indices& i) {
    const Expr test = condition.broadcast_at(i, shape);
    const Expr if_true = x.broadcast_at(i, shape);
    return select(test, if_true, y.broadcast_at(i, shape));
  })};
}

Operands lower_cast(Builder& /*b*/, const Call& call) {
  return {convert(call.input(0), element_type(call.integer("to")))};
}

Operands lower_cast_like(Builder& /*b*/, const Call& call) {
  return {convert(call.input(0), call.input(1).dtype())};
}

// Expressions hold a 16-bit float as a float32, so its bits are taken from those of that float32.
Expr bits_of_short_float(const Expr& value, DType dtype) {
  const Expr bits = bitcast(value, DType::U32);
  const auto shifted = [&](int count) { return binary(Op::ShiftRight, bits, count); };
  if (dtype == DType::BF16) return cast(shifted(16), DType::U16);
  const Expr subnormal = cast(abs(value) * like(value, 0x1p24), DType::U32);
  const Expr normal = (shifted(13) && 0x3ffff) - ((127 - 15) << 10);
  const Expr special = (shifted(13) && 0x3ff) || 0x7c00;
  const Expr magnitude = select(less(abs(value), like(value, 0x1p-14)), subnormal,
                                select(less(abs(value), infinity_like(value)), normal, special));
  return cast(magnitude || (shifted(16) && 0x8000), DType::U16);
}

Expr short_float_of_bits(const Expr& short_bits, DType dtype) {
  const Expr bits = cast(short_bits, DType::U32);
  const auto shifted = [](const Expr& x, int count) { return binary(Op::ShiftLeft, x, count); };
  if (dtype == DType::BF16) return bitcast(shifted(bits, 16), DType::F32);
  const Expr magnitude = bits && 0x7fff;
  const Expr subnormal = bitcast(cast(magnitude, DType::F32) * constant(DType::F32, 0x1p-24), DType::U32);
  const Expr wide = select(less(magnitude, 0x400), subnormal,
                           select(less(magnitude, 0x7c00), shifted(magnitude + ((127 - 15) << 10), 13),
                                  shifted(magnitude, 13) || 0x7f800000));
  return bitcast(wide || shifted(bits && 0x8000, 16), DType::F32);
}

Operands lower_bit_cast(Builder& /*b*/, const Call& call) {
  const DType from = call.input(0).dtype();
  const DType to = element_type(call.integer("to"));
  if (size_of(from) != size_of(to)) fail("{} and {} differ in width", name_of(from), name_of(to));
  return {map_elements(call.input(0), to, [&](Expr x) {
    if (from == DType::Bool || to == DType::Bool) return cast(x, to);
    if (from != compute_type(from)) x = bits_of_short_float(x, from);
    return to != compute_type(to) ? short_float_of_bits(cast(x, DType::U16), to) : bitcast(x, to);
  })};
}

}  // namespace

Operators arithmetic_operators() {
  return {
      {"Abs", lower_unary<Op::Abs>},
      {"Neg", lower_unary<Op::Neg>},
      {"Not", lower_unary<Op::Not>},
      {"BitwiseNot", lower_unary<Op::Not>},
      {"Acos", lower_float_function<Op::Acos>},
      {"Acosh", lower_float_function<Op::Acosh>},
      {"Asin", lower_float_function<Op::Asin>},
      {"Asinh", lower_float_function<Op::Asinh>},
      {"Atan", lower_float_function<Op::Atan>},
      {"Atanh", lower_float_function<Op::Atanh>},
      {"Ceil", lower_float_function<Op::Ceil>},
      {"Cos", lower_float_function<Op::Cos>},
      {"Cosh", lower_float_function<Op::Cosh>},
      {"Erf", lower_float_function<Op::Erf>},
      {"Exp", lower_float_function<Op::Exp>},
      {"Floor", lower_float_function<Op::Floor>},
      {"Log", lower_float_function<Op::Log>},
      {"Round", lower_float_function<Op::Round>},
      {"Sin", lower_float_function<Op::Sin>},
      {"Sinh", lower_float_function<Op::Sinh>},
      {"Sqrt", lower_float_function<Op::Sqrt>},
      {"Tan", lower_float_function<Op::Tan>},
      {"Tanh", lower_float_function<Op::Tanh>},
      {"Reciprocal", lower_reciprocal},
      {"Sign", lower_sign},
      {"IsNaN", lower_is_nan},
      {"IsInf", lower_is_inf, "detect_negative detect_positive"},
      {"Add", lower_binary<Op::Add>},
      {"Sub", lower_binary<Op::Sub>},
      {"Mul", lower_binary<Op::Mul>},
      {"Div", lower_div, "", "An integer division by zero gives 0."},
      {"Mod", lower_mod, "fmod"},
      {"Pow", lower_pow},
      {"And", lower_binary<Op::And>},
      {"Or", lower_binary<Op::Or>},
      {"Xor", lower_binary<Op::Xor>},
      {"BitwiseAnd", lower_binary<Op::And>},
      {"BitwiseOr", lower_binary<Op::Or>},
      {"BitwiseXor", lower_binary<Op::Xor>},
      {"BitShift", lower_bit_shift, "direction"},
      {"Equal", lower_comparison<Op::Equal>},
      {"Less", lower_comparison<Op::Less>},
      {"LessOrEqual", lower_comparison<Op::LessEqual>},
      {"Greater", lower_comparison<Op::Less, true>},
      {"GreaterOrEqual", lower_comparison<Op::LessEqual, true>},
      {"Max", lower_variadic<Op::Max>},
      {"Min", lower_variadic<Op::Min>},
      {"Sum", lower_variadic<Op::Add>},
      {"Mean", lower_mean},
      {"Where", lower_where},
      {"Cast", lower_cast, "round_mode saturate to",
       "Floats saturate to an integer type, and NaN becomes 0. A float that is cast to 16 bits is rounded "
       "only if it is stored."},
      {"CastLike", lower_cast_like, "round_mode saturate"},
      {"BitCast", lower_bit_cast, "to"},
  };
}

}  // namespace ferrule::onnx
