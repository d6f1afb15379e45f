// Float32 functions on vectors: within about 2 ulp everywhere, and right for zeros, infinities and NaN.
// Highway's own lack erf and hold only on part of the range. The polynomials are minimax fits.
// Highway includes this file once for each instruction set, hence the unusual guard.
#if defined(FERRULE_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_CPU_SIMD_MATH_INL_H
#undef FERRULE_CPU_SIMD_MATH_INL_H
#else
#define FERRULE_CPU_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, kVectorLanes>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

constexpr int kLanes = static_cast<int>(hn::MaxLanes(FloatTag()));

HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints splat_bits(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Ints bits_of(Floats x) { return hn::BitCast(IntTag(), x); }
HWY_INLINE Floats from_bits(Ints bits) { return hn::BitCast(FloatTag(), bits); }

/// The coefficients go from the highest power down.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// ln 2 in two parts. The first has few bits, so that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375F;
constexpr float kLn2Low = -2.12194440e-4F;

/// exp(x) = mantissa * 2^exponent, for |x| of up to a few hundred.
HWY_INLINE Floats exp_mantissa(Floats x, Ints& exponent) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Floats shifter = splat(12582912.0F);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  exponent = hn::Sub(bits_of(shifted), bits_of(shifter));
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats curve =
      polynomial(r, 0.00138144649F, 0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F);
  return hn::Add(hn::MulAdd(hn::Mul(r, r), curve, r), splat(1));
}

HWY_INLINE Floats power_of_two(Ints exponent) {
  return from_bits(hn::ShiftLeft<23>(hn::Add(exponent, splat_bits(127))));
}

/// For |x| < 87, where the result is a normal number.
HWY_INLINE Floats moderate_exp(Floats x) {
  Ints exponent = splat_bits(0);
  const Floats mantissa = exp_mantissa(x, exponent);
  return hn::Mul(mantissa, power_of_two(exponent));
}

/// Keeps NaN, which Highway's Min need not.
HWY_INLINE Floats at_most(Floats x, float limit) {
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
}

HWY_INLINE Floats vector_exp(Floats x) {
  // Masked attention scores come here in bulk, and an underflow is slow on some processors.
  const auto vanishes = hn::Lt(x, splat(-104));
  Ints exponent = splat_bits(0);
  const Floats mantissa = exp_mantissa(hn::IfThenZeroElse(vanishes, at_most(x, 89)), exponent);
  // Two factors reach the subnormal numbers and infinity.
  const Ints half = hn::ShiftRight<1>(exponent);
  const Floats result = hn::Mul(hn::Mul(mantissa, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
  return hn::IfThenZeroElse(vanishes, result);
}

HWY_INLINE Floats vector_log(Floats x) {
  using Limits = std::numeric_limits<float>;
  const auto subnormal = hn::Lt(x, splat(Limits::min()));
  const Ints bits = bits_of(hn::IfThenElse(subnormal, hn::Mul(x, splat(0x1p23F)), x));
  // x = (1 + f) * 2^n, with 1 + f between the square roots of 1/2 and 2.
  const Ints exponent = hn::ShiftRight<23>(hn::Sub(bits, bits_of(splat(0.707106781F))));
  const Floats f = hn::Sub(from_bits(hn::Sub(bits, hn::ShiftLeft<23>(exponent))), splat(1));
  const Floats n = hn::Sub(hn::ConvertTo(FloatTag(), exponent), hn::IfThenElseZero(subnormal, splat(23)));
  // log(1 + f) = 2 atanh(s), written so that its leading term f is exact.
  const Floats s = hn::Div(f, hn::Add(f, splat(2)));
  const Floats square = hn::Mul(s, s);
  const Floats series = hn::Mul(square, polynomial(square, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3));
  const Floats small_terms = hn::MulAdd(s, hn::Sub(series, f), hn::Mul(n, splat(kLn2Low)));
  Floats result = hn::MulAdd(n, splat(kLn2High), hn::Add(f, small_terms));
  result = hn::IfThenElse(hn::Lt(x, splat(Limits::infinity())), result, x);
  result = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-Limits::infinity()), result);
  return hn::IfThenElse(hn::Lt(x, splat(0)), splat(Limits::quiet_NaN()), result);
}

HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats a = at_most(hn::Abs(x), 10);
  const Floats square = hn::Mul(a, a);
  const Floats curve =
      polynomial(square, -0.00571703678F, 0.0206505787F, -0.0537434965F, 0.133314908F, -0.333332837F);
  const Floats near = hn::MulAdd(hn::Mul(a, square), curve, a);
  const Floats far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(moderate_exp(hn::Add(a, a)), splat(1))));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, splat(0.625F)), near, far), x);
}

HWY_INLINE Floats vector_erf(Floats x) {
  const Floats a = at_most(hn::Abs(x), 4);
  const Floats curve = polynomial(hn::Mul(a, a), 7.8891193e-05F, -0.000802084105F, 0.00518953521F,
                                  -0.0268544443F, 0.112836003F, -0.37612626F, 0.128379166F);
  const Floats near = hn::MulAdd(a, curve, a);
  const Floats log_erfc = polynomial(hn::Sub(a, splat(1)), 0.0001855749F, -0.00182616641F, 0.00989089627F,
                                     -0.0415006913F, -0.84311831F, -2.6389668F, -1.84960556F);
  const Floats far = hn::Sub(splat(1), moderate_exp(log_erfc));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, splat(1)), near, far), x);
}

HWY_INLINE Floats vector_min(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Floats vector_max(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
