#include "expr/scalar.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace ferrule {
namespace {

constexpr std::array<std::string_view, static_cast<size_t>(Op::Select) + 1> kOpNames = {
    "constant",  "symbol",     "index",      "accumulator",   "load",
    "check",     "cast",       "bitcast",    "round_to_half", "round_to_bfloat",
    "floor",     "ceil",       "round",      "sqrt",          "exp",
    "expm1",     "log",        "log1p",      "erf",           "sin",
    "cos",       "tan",        "asin",       "acos",          "atan",
    "sinh",      "cosh",       "tanh",       "asinh",         "acosh",
    "atanh",     "neg",        "abs",        "not",           "add",
    "sub",       "mul",        "div",        "rem",           "floor_div",
    "floor_mod", "pow",        "min",        "max",           "and",
    "or",        "xor",        "shift_left", "shift_right",   "equal",
    "less",      "less_equal", "select"};
static_assert(kOpNames.back() == "select");

Scalar truth(bool value) { return {.i = value ? 1 : 0}; }

Scalar wrapped(uint64_t bits, DType dtype) {
  if (dtype == DType::Bool) return truth(bits != 0);
  const int unused = 64 - 8 * size_of(dtype);
  if (is_signed_integer(dtype)) return {.i = static_cast<int64_t>(bits << unused) >> unused};
  return {.i = static_cast<int64_t>(bits << unused >> unused)};
}

double apply_float(Op op, double a, double b) {
  switch (op) {
    case Op::RoundToHalf: return from_half(to_half(static_cast<float>(a)));
    case Op::RoundToBfloat: return from_bfloat(to_bfloat(static_cast<float>(a)));
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return a < b || std::isnan(a) ? a : b;
    case Op::Max: return a > b || std::isnan(a) ? a : b;
    default: internal_error("{} of a float", name_of(op));
  }
}

__extension__ using Exact = __int128;

uint64_t integer_power(Exact base, Exact exponent) {
  if (exponent < 0) {
    if (base == -1) return exponent % 2 == 0 ? 1 : ~uint64_t{0};
    return base == 1 ? 1 : 0;
  }
  uint64_t result = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent > 0; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return result;
}

Exact divide_exactly(Op op, Exact a, Exact b) {
  if (b == 0) return 0;
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (op == Op::Div) return a / b;
  if (op == Op::Rem) return a % b;
  if (op == Op::FloorDiv) return a / b - (rounded_up ? 1 : 0);
  return a % b + (rounded_up ? b : 0);
}

/// The result modulo 2^64.
Exact apply_integer(Op op, DType dtype, Exact a, Exact b) {
  const bool shifts_all_out = b < 0 || b >= Exact{8} * size_of(dtype);
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Not: return dtype == DType::Bool ? a ^ 1 : ~a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    case Op::Div:
    case Op::Rem:
    case Op::FloorDiv:
    case Op::FloorMod: return divide_exactly(op, a, b);
    case Op::Pow: return integer_power(a, b);
    case Op::Min: return a < b ? a : b;
    case Op::Max: return a > b ? a : b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return shifts_all_out ? 0 : static_cast<uint64_t>(a) << b;
    case Op::ShiftRight: return a >> (shifts_all_out ? 64 : b);
    default: internal_error("{} of an integer", name_of(op));
  }
}

Exact exact_value(Scalar value, DType dtype) {
  return dtype == DType::U64 ? Exact{static_cast<uint64_t>(value.i)} : Exact{value.i};
}

template <class T>
Scalar compare(Op op, T a, T b) {
  if (op == Op::Equal) return truth(a == b);
  return truth(op == Op::Less ? a < b : a <= b);
}

template <class T>
Scalar to_float_type(T value, DType to) {
  if (to == DType::F64) return {.f = static_cast<double>(value)};
  const auto single = static_cast<float>(value);
  if (to == DType::F16) return {.f = from_half(to_half(single))};
  return {.f = to == DType::BF16 ? from_bfloat(to_bfloat(single)) : single};
}

template <class T>
T element(const void* data, int64_t index) {
  return static_cast<const T*>(data)[index];
}

template <class T, class Source>
void set_element(void* data, int64_t index, Source value) {
  static_cast<T*>(data)[index] = static_cast<T>(value);
}

}  // namespace

std::string_view name_of(Op op) { return kOpNames[static_cast<size_t>(op)]; }

Scalar apply(Op op, DType dtype, Scalar a, Scalar b) {
  const bool compares = op == Op::Equal || op == Op::Less || op == Op::LessEqual;
  if (is_float(dtype))
    return compares ? compare(op, a.f, b.f) : to_float_type(apply_float(op, a.f, b.f), dtype);
  const Exact x = exact_value(a, dtype);
  const Exact y = exact_value(b, dtype);
  return compares ? compare(op, x, y) : wrapped(static_cast<uint64_t>(apply_integer(op, dtype, x, y)), dtype);
}

Scalar cast_scalar(Scalar value, DType from, DType to) {
  if (!is_float(from)) {
    if (!is_float(to)) return wrapped(value.i, to);
    return from == DType::U64 ? to_float_type(static_cast<uint64_t>(value.i), to)
                              : to_float_type(value.i, to);
  }
  if (is_float(to)) return to_float_type(value.f, to);
  if (to == DType::Bool) return truth(value.f != 0);
  if (std::isnan(value.f)) return {.i = 0};
  if (value.f <= static_cast<double>(lowest_value(to).i)) return lowest_value(to);
  if (value.f >= static_cast<double>(exact_value(highest_value(to), to))) return highest_value(to);
  return {.i = static_cast<int64_t>(static_cast<Exact>(value.f))};
}

Scalar bitcast_scalar(Scalar value, DType from, DType to) {
  uint64_t bits = value.i;
  if (from == DType::F64) bits = std::bit_cast<uint64_t>(value.f);
  if (from == DType::F32) bits = std::bit_cast<uint32_t>(static_cast<float>(value.f));
  if (to == DType::F64) return {.f = std::bit_cast<double>(bits)};
  if (to == DType::F32) return {.f = std::bit_cast<float>(static_cast<uint32_t>(bits))};
  return wrapped(bits, to);
}

Scalar lowest_value(DType dtype) {
  if (is_float(dtype)) return {.f = -std::numeric_limits<double>::infinity()};
  return wrapped(is_signed_integer(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0, dtype);
}

Scalar highest_value(DType dtype) {
  if (is_float(dtype)) return {.f = std::numeric_limits<double>::infinity()};
  return wrapped(~lowest_value(dtype).i, dtype);
}

Scalar read_scalar(const void* data, DType stored, int64_t index) {
  switch (stored) {
    case DType::Bool: return truth(element<uint8_t>(data, index) != 0);
    case DType::I8: return {.i = element<int8_t>(data, index)};
    case DType::I16: return {.i = element<int16_t>(data, index)};
    case DType::I32: return {.i = element<int32_t>(data, index)};
    case DType::U8: return {.i = element<uint8_t>(data, index)};
    case DType::U16: return {.i = element<uint16_t>(data, index)};
    case DType::U32: return {.i = element<uint32_t>(data, index)};
    case DType::F16: return {.f = from_half(element<uint16_t>(data, index))};
    case DType::BF16: return {.f = from_bfloat(element<uint16_t>(data, index))};
    case DType::F32: return {.f = element<float>(data, index)};
    case DType::F64: return {.f = element<double>(data, index)};
    default: return {.i = element<int64_t>(data, index)};
  }
}

void write_scalar(void* data, DType stored, int64_t index, Scalar value) {
  switch (stored) {
    case DType::Bool:
    case DType::I8:
    case DType::U8: return set_element<uint8_t>(data, index, value.i);
    case DType::I16:
    case DType::U16: return set_element<uint16_t>(data, index, value.i);
    case DType::I32:
    case DType::U32: return set_element<uint32_t>(data, index, value.i);
    case DType::I64:
    case DType::U64: return set_element<int64_t>(data, index, value.i);
    case DType::F16: return set_element<uint16_t>(data, index, to_half(static_cast<float>(value.f)));
    case DType::BF16: return set_element<uint16_t>(data, index, to_bfloat(static_cast<float>(value.f)));
    case DType::F32: return set_element<float>(data, index, value.f);
    case DType::F64: return set_element<double>(data, index, value.f);
  }
}

}  // namespace ferrule
