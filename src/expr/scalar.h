#pragma once

#include <cstdint>
#include <string_view>

#include "expr/dtype.h"

namespace ferrule {

/// One value; its type is known from context. Floats use `f` (a float32 is held exactly). All other types
/// use `i`, sign- or zero-extended, with a uint64 as its bit pattern.
union Scalar {
  int64_t i;
  double f;
};

/// What an expression node computes. Every operation is total: none traps, whatever its operands.
enum class Op : uint8_t {
  // Leaves.
  Constant,
  Symbol,       ///< A size known at run time.
  Index,        ///< A loop variable in [0, extent).
  Accumulator,  ///< In a step's epilogue: the result of its anchor.
  // Memory.
  Load,   ///< Operands: a guard, then indices. Zero, without touching memory, where the guard is false.
  Check,  ///< Operands: a value and a condition. Gives the value; the run fails if the condition is false.
  // Conversions. Float to integer truncates and saturates, with NaN as 0; integers wrap; to bool is != 0.
  Cast,
  Bitcast,  ///< Between types of one size.
  // One float operand.
  RoundToHalf,
  RoundToBfloat,
  Floor,
  Ceil,
  Round,  ///< Ties to even.
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  // One operand.
  Neg,
  Abs,
  Not,  ///< Logical on bool, bitwise on integers.
  // Two operands of one type. Integers wrap, and an integer division or remainder by zero gives zero.
  Add,
  Sub,
  Mul,
  Div,       ///< Truncates on integers.
  Rem,       ///< With the dividend's sign, as C's % and fmod.
  FloorDiv,  ///< Integers only.
  FloorMod,  ///< Integers only; with the divisor's sign.
  Pow,       ///< On integers, a negative exponent gives 0 unless the base is 1 or -1.
  Min,       ///< NaN wins.
  Max,       ///< NaN wins.
  And,       ///< And, Or and Xor are logical on bool and bitwise on integers.
  Or,
  Xor,
  ShiftLeft,   ///< A count outside [0, bits) shifts every bit out.
  ShiftRight,  ///< Arithmetic on signed types; the same rule for the count.
  // Comparisons, giving bool.
  Equal,
  Less,
  LessEqual,
  /// Operands: a condition and two values. Both values are evaluated, so their loads need their own guards.
  Select,
};

/// "add", "floor_div"...: stable, since engine files hold them.
std::string_view name_of(Op op);

/// The meaning of each one- and two-operand Op from RoundToHalf to LessEqual, on operands of `dtype`.
Scalar apply(Op op, DType dtype, Scalar a, Scalar b = {});
/// To a 16-bit float type, rounds to that type's values.
Scalar cast_scalar(Scalar value, DType from, DType to);
Scalar bitcast_scalar(Scalar value, DType from, DType to);

/// The extremes of a type; infinities for floats.
Scalar lowest_value(DType dtype);
Scalar highest_value(DType dtype);

Scalar read_scalar(const void* data, DType stored, int64_t index);
/// `value` has the type `compute_type(stored)`.
void write_scalar(void* data, DType stored, int64_t index, Scalar value);

}  // namespace ferrule
