// Conversions of float16 and bfloat16 vectors, with the results of those in expr/dtype.h. Highway's own
// truncate or mistreat infinity on some instruction sets. Included once for each instruction set.
#if defined(FERRULE_CPU_SIMD_SHORT_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_CPU_SIMD_SHORT_FLOATS_INL_H
#undef FERRULE_CPU_SIMD_SHORT_FLOATS_INL_H
#else
#define FERRULE_CPU_SIMD_SHORT_FLOATS_INL_H
#endif

#include "cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::HWY_NAMESPACE {

using ShortTag = hn::Rebind<uint16_t, FloatTag>;

/// The difference of the two types' exponent biases, where a float32 has its exponent.
constexpr int32_t kHalfRebias = (127 - 15) << 23;
constexpr int32_t kHalfSign = 0x8000;
constexpr int32_t kHalfInfinity = 0x7C00;
constexpr float kSmallestNormalHalf = 0x1p-14F;

/// Clears the lowest `Dropped` bits, rounding to nearest even.
template <int Dropped>
HWY_INLINE Floats round_bits(Floats x) {
  const Ints odd = hn::And(hn::ShiftRight<Dropped>(bits_of(x)), splat_bits(1));
  const Ints raised = hn::Add(bits_of(x), hn::Add(odd, splat_bits((1 << (Dropped - 1)) - 1)));
  const Floats rounded = from_bits(hn::And(raised, splat_bits(-(1 << Dropped))));
  return hn::IfThenElse(hn::IsNaN(x), splat(std::numeric_limits<float>::quiet_NaN()), rounded);
}

HWY_INLINE Floats round_to_bfloat(Floats x) { return round_bits<16>(x); }

HWY_INLINE Floats round_to_half(Floats x) {
  const Floats a = hn::Abs(x);
  // Beside 0.5 a float's last place is that of a subnormal half.
  const Floats subnormal = hn::Sub(hn::Add(a, splat(0.5F)), splat(0.5F));
  const Floats finite = hn::IfThenElse(hn::Lt(a, splat(kSmallestNormalHalf)), subnormal, round_bits<13>(a));
  const Floats infinity = splat(std::numeric_limits<float>::infinity());
  return hn::CopySign(hn::IfThenElse(hn::Ge(a, splat(65520)), infinity, finite), x);
}

HWY_INLINE Floats widen_half(Ints bits) {
  const Ints magnitude = hn::AndNot(splat_bits(kHalfSign), bits);
  const Ints special =
      hn::IfThenElseZero(hn::Gt(magnitude, splat_bits(kHalfInfinity - 1)), splat_bits(kHalfRebias));
  const Ints normal = hn::Add(hn::ShiftLeft<13>(magnitude), hn::Add(special, splat_bits(kHalfRebias)));
  const Ints subnormal = bits_of(hn::Mul(hn::ConvertTo(FloatTag(), magnitude), splat(0x1p-24F)));
  const Ints value = hn::IfThenElse(hn::Lt(magnitude, splat_bits(0x400)), subnormal, normal);
  return from_bits(hn::Or(value, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
}

HWY_INLINE Ints narrow_to_half(Floats x) {
  const Floats a = hn::Abs(round_to_half(x));
  const Ints normal =
      hn::Min(hn::ShiftRight<13>(hn::Sub(bits_of(a), splat_bits(kHalfRebias))), splat_bits(kHalfInfinity));
  const Ints subnormal = hn::Sub(bits_of(hn::Add(a, splat(0.5F))), bits_of(splat(0.5F)));
  const Ints value =
      hn::IfThenElse(hn::RebindMask(IntTag(), hn::Lt(a, splat(kSmallestNormalHalf))), subnormal, normal);
  const Ints quiet = hn::IfThenElseZero(hn::RebindMask(IntTag(), hn::IsNaN(x)), splat_bits(0x200));
  return hn::Or(hn::Or(value, quiet), hn::And(hn::ShiftRight<16>(bits_of(x)), splat_bits(kHalfSign)));
}

inline int widen_short_floats(DType stored, const uint16_t* from, int count, float* to) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Ints bits = hn::PromoteTo(IntTag(), hn::LoadU(ShortTag(), from + i));
    hn::StoreU(stored == DType::F16 ? widen_half(bits) : from_bits(hn::ShiftLeft<16>(bits)), FloatTag(),
               to + i);
  }
  return i;
}

inline int narrow_short_floats(DType stored, const float* from, int count, uint16_t* to) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats x = hn::LoadU(FloatTag(), from + i);
    const Ints bits = stored == DType::F16
                          ? narrow_to_half(x)
                          : hn::And(hn::ShiftRight<16>(bits_of(round_to_bfloat(x))), splat_bits(0xFFFF));
    hn::StoreU(hn::DemoteTo(ShortTag(), bits), ShortTag(), to + i);
  }
  return i;
}

}  // namespace ferrule::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
