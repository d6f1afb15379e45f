// The constructors of operations. Every rule keeps the exact value, for NaN and signed zero too.
#include "expr/node.h"
#include "expr/polynomial.h"
#include "support/error.h"

namespace ferrule {
namespace {

bool is_constant(const Expr& expr) { return expr.op() == Op::Constant; }

bool is_comparison(Op op) { return op == Op::Equal || op == Op::Less || op == Op::LessEqual; }

bool accepts(Op op, DType dtype) {
  if (op == Op::RoundToHalf || op == Op::RoundToBfloat) return dtype == DType::F32;
  if (op >= Op::Floor && op <= Op::Atanh) return is_float(dtype);
  if (op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor) return !is_float(dtype);
  if (op == Op::FloorDiv || op == Op::FloorMod || op == Op::ShiftLeft || op == Op::ShiftRight)
    return is_integer(dtype);
  return true;
}

/// Gives an int64 constant the type of the operand beside it.
void unify_types(Expr& a, Expr& b, Op op) {
  if (a.dtype() == b.dtype()) return;
  if (is_constant(b) && b.dtype() == DType::I64) {
    b = cast(b, a.dtype());
  } else if (is_constant(a) && a.dtype() == DType::I64) {
    a = cast(a, b.dtype());
  } else {
    fail("cannot {} {} and {}: the types must be the same", name_of(op), name_of(a.dtype()),
         name_of(b.dtype()));
  }
}

std::optional<Expr> simplify_bool(Op op, const Expr& a, const Expr& b) {
  if (op != Op::And && op != Op::Or) return std::nullopt;
  const int64_t deciding = op == Op::Or ? 1 : 0;
  if (is_constant(a)) return a.is(deciding) ? a : b;
  if (is_constant(b)) return b.is(deciding) ? b : a;
  if (a == b || (a.op() == op && (a.operand(0) == b || a.operand(1) == b))) return a;
  return std::nullopt;
}

std::optional<Expr> simplify_float(Op op, const Expr& a, const Expr& b) {
  const auto equals = [](const Expr& expr, double number) {
    return is_constant(expr) && expr.value().f == number;
  };
  if (equals(b, 1) && (op == Op::Mul || op == Op::Div || op == Op::Pow)) return a;
  if (equals(a, 1) && op == Op::Mul) return b;
  if (equals(b, 2) && op == Op::Pow) return a * a;
  return std::nullopt;
}

bool proves_less(const Expr& a, const Expr& b) {
  if (a.bounds().max < b.bounds().min) return true;
  if (a.has_data() || b.has_data()) return false;
  return !a.is(Bounds{}.max) && !may_have_wrapped(a) && proves_at_most(a + 1, b);
}

std::optional<Expr> simplify_order(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Min || op == Op::Max) {
    if (proves_at_most(a, b)) return op == Op::Min ? a : b;
    if (proves_at_most(b, a)) return op == Op::Min ? b : a;
  } else if (op == Op::Less) {
    if (proves_less(a, b)) return boolean(true);
    if (proves_at_most(b, a)) return boolean(false);
  } else if (op == Op::LessEqual) {
    if (proves_at_most(a, b)) return boolean(true);
    if (proves_less(b, a)) return boolean(false);
  } else {
    if (a == b) return boolean(true);
    if (proves_less(a, b) || proves_less(b, a)) return boolean(false);
  }
  return std::nullopt;
}

std::optional<Expr> simplify_int64(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::Add:
      if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
      return with_divisions_rejoined(Polynomial(a) + Polynomial(b)).to_expr();
    case Op::Sub: return b.is(0) ? a : with_divisions_rejoined(Polynomial(a) - Polynomial(b)).to_expr();
    case Op::Mul:
      if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
      if (a.has_data() && b.has_data()) return std::nullopt;
      return (Polynomial(a) * Polynomial(b)).to_expr();
    case Op::Div:
    case Op::Rem:
      if (a.bounds().min < 0 || b.bounds().min < 0) return std::nullopt;
      return simplified_division(op == Op::Div ? Op::FloorDiv : Op::FloorMod, a, b);
    case Op::FloorDiv:
    case Op::FloorMod: return simplified_division(op, a, b);
    default:
      return op == Op::Min || op == Op::Max || is_comparison(op) ? simplify_order(op, a, b) : std::nullopt;
  }
}

}  // namespace

Expr cast(const Expr& value, DType to) {
  if (to == DType::F16) return unary(Op::RoundToHalf, cast(value, DType::F32));
  if (to == DType::BF16) return unary(Op::RoundToBfloat, cast(value, DType::F32));
  if (value.dtype() == to) return value;
  if (is_constant(value)) return constant(to, cast_scalar(value.value(), value.dtype(), to));
  if (value.op() == Op::Cast && !is_float(value.dtype()) && value.dtype() != DType::U64) {
    // A cast that lost nothing can be skipped.
    const Expr& source = value.operand(0);
    const Bounds room = bounds_of(value.dtype());
    const bool exact = !is_float(source.dtype()) && source.dtype() != DType::U64;
    if (exact && source.bounds().min >= room.min && source.bounds().max <= room.max) return cast(source, to);
  }
  return make_node({.op = Op::Cast, .dtype = to, .operands = {value}});
}

Expr bitcast(const Expr& value, DType to) {
  if (value.dtype() == to) return value;
  if (size_of(value.dtype()) != size_of(to) || compute_type(to) != to) {
    fail("cannot reinterpret {} as {}", name_of(value.dtype()), name_of(to));
  }
  if (is_constant(value)) return constant(to, bitcast_scalar(value.value(), value.dtype(), to));
  return make_node({.op = Op::Bitcast, .dtype = to, .operands = {value}});
}

Expr unary(Op op, const Expr& a) {
  if (op < Op::RoundToHalf || op > Op::Not) internal_error("{} does not take one operand", name_of(op));
  if (!accepts(op, a.dtype())) fail("{} is not defined for {}", name_of(op), name_of(a.dtype()));
  if (is_constant(a)) return constant(a.dtype(), apply(op, a.dtype(), a.value()));
  if (op == Op::Neg && a.dtype() == DType::I64) return a * -1;
  if (op == Op::Abs && !is_float(a.dtype()) && a.bounds().min >= 0) return a;
  if (a.op() == op && (op == Op::Not || op == Op::Neg)) return a.operand(0);
  if (a.op() == op && op <= Op::Round) return a;
  return make_node({.op = op, .dtype = a.dtype(), .operands = {a}});
}

Expr binary(Op op, const Expr& a, const Expr& b) {
  if (op < Op::Add || op > Op::LessEqual) internal_error("{} does not take two operands", name_of(op));
  Expr left = a;
  Expr right = b;
  unify_types(left, right, op);
  const DType dtype = left.dtype();
  if (!accepts(op, dtype)) fail("{} is not defined for {}", name_of(op), name_of(dtype));
  const DType result = is_comparison(op) ? DType::Bool : dtype;
  if (is_constant(left) && is_constant(right))
    return constant(result, apply(op, dtype, left.value(), right.value()));

  std::optional<Expr> simpler;
  if (dtype == DType::Bool) simpler = simplify_bool(op, left, right);
  if (is_float(dtype)) simpler = simplify_float(op, left, right);
  if (dtype == DType::I64) simpler = simplify_int64(op, left, right);
  return simpler ? *simpler : make_node({.op = op, .dtype = result, .operands = {left, right}});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (condition.dtype() != DType::Bool) fail("a condition must be bool, not {}", name_of(condition.dtype()));
  Expr yes = if_true;
  Expr no = if_false;
  unify_types(yes, no, Op::Select);
  if (is_constant(condition)) return condition.is_true() ? yes : no;
  if (yes == no || (yes.op() == Op::Load && load_guard(yes) == condition && no == like(no, 0))) return yes;
  return make_node({.op = Op::Select, .dtype = yes.dtype(), .operands = {condition, yes, no}});
}

}  // namespace ferrule
