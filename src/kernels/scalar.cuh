// The operations of expr/scalar.h that C++ spells otherwise or leaves undefined, under the same names.
#pragma once

#include "memory.cuh"

namespace ferrule::op {

template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < 0;
template <class T>
using Wrapping = Choose<sizeof(T) == 8, u64, u32>;

inline float round_to_half(float a) { return widen(narrow<Half>(a)); }
inline float round_to_bfloat(float a) { return widen(narrow<BFloat>(a)); }

// For results that are rounded to float16 anyway.

inline float approximate_exp(float a) { return approximate_exp2(a * 1.44269504F); }

/// gelu(x) = max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2. The logarithm of erfc is fitted so that the error is
/// below 1.3e-5 min(|x|, 1), a tenth of what rounding does to a positive result. The fit turns back beyond 8.
inline float approximate_gelu(float x) {
  const float t = fminf(fabsf(x), 8);
  const float slope = fmaf(fmaf(fmaf(0.004473369F, t, -0.04720702F), t, -0.4628641F), t, -1.1503982F);
  return fmaf(-t, approximate_exp2(fmaf(slope, t, -1)), larger_or_nan(x, 0));
}

/// log2(erfc(t)) / t is fitted so that the error is below 1e-6. It falls without bound.
inline float approximate_erf(float a) {
  const float t = fabsf(a);
  const float inner = fmaf(fmaf(-0.0029441598F, t, 0.029590048F), t, -0.14866564F);
  return copysignf(1 - approximate_exp2(fmaf(fmaf(inner, t, -0.91850936F), t, -1.627889F) * t), a);
}

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
T sub(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
T mul(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
T neg(T a) {
  return sub<T>(0, a);
}
template <class T>
T abs(T a) {
  return a > 0 ? a : kIsSigned<T> ? neg(a) : a;
}

template <class T>
bool is_minus_one(T a) {
  return kIsSigned<T> && a == static_cast<T>(-1);
}

template <class T>
T div(T a, T b) {
  return b == 0 ? 0 : is_minus_one(b) ? neg(a) : a / b;
}
template <class T>
T rem(T a, T b) {
  return b == 0 || is_minus_one(b) ? 0 : a % b;
}

template <class T>
bool truncates_upwards(T a, T b) {
  return kIsSigned<T> && rem(a, b) != 0 && (a > 0) != (b > 0);
}

template <class T>
T floor_div(T a, T b) {
  return div(a, b) - (truncates_upwards(a, b) ? 1 : 0);
}
template <class T>
T floor_mod(T a, T b) {
  return rem(a, b) + (truncates_upwards(a, b) ? b : 0);
}

template <class T>
T pow(T base, T exponent) {
  if (exponent != 0 && !(exponent > 0))
    return is_minus_one(base) ? (exponent % 2 == 0 ? 1 : base) : base == 1;
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = mul(base, base)) {
    if (exponent & 1) result = mul(result, base);
  }
  return result;
}

template <class T>
T min(T a, T b) {
  if constexpr (kSame<T, float>) return smaller_or_nan(a, b);
  return a < b || a != a ? a : b;
}
template <class T>
T max(T a, T b) {
  if constexpr (kSame<T, float>) return larger_or_nan(a, b);
  return a > b || a != a ? a : b;
}

template <class T>
bool shifts_all_out(T count) {
  return static_cast<u64>(count) >= 8 * sizeof(T);
}

template <class T>
T shift_left(T a, T count) {
  return shifts_all_out(count) ? 0 : static_cast<T>(static_cast<Wrapping<T>>(a) << count);
}
template <class T>
T shift_right(T a, T count) {
  if (!shifts_all_out(count)) return a >> count;
  return kIsSigned<T> ? a >> (8 * sizeof(T) - 1) : 0;
}

/// From a float to an integer: truncates and saturates, with NaN as 0.
template <class To, class From>
To saturate(From a) {
  constexpr To kHighest = static_cast<To>(~u64{0} >> (64 - 8 * sizeof(To) + (kIsSigned<To> ? 1 : 0)));
  constexpr To kLowest = static_cast<To>(~kHighest);
  if (a != a) return 0;
  return a <= static_cast<From>(kLowest)    ? kLowest
         : a >= static_cast<From>(kHighest) ? kHighest
                                            : static_cast<To>(a);
}

/// Conversions of bytes take a slow unit of the chip. These do not.
template <class T>
float byte_to_float(T a) {
  constexpr int kOffset = kIsSigned<T> ? 128 : 0;
  return bit_cast<float>(0x4B000000U | (static_cast<u8>(a) ^ kOffset)) - (8388608.0F + kOffset);
}

/// To the nearest, saturating, with NaN as 0.
template <class T>
T round_to_byte(float a) {
  return static_cast<T>(floats_to_bytes<kIsSigned<T>>(a, 0, 0));
}

template <class T, int N>
Vector<T, N> round_to_bytes(const float (&a)[N]) {
  Vector<T, N> bytes;
#pragma unroll
  for (int i = 0; i < N; i += 4)
    bytes.words[i / 4] =
        floats_to_bytes<kIsSigned<T>>(a[i], a[i + 1], floats_to_bytes<kIsSigned<T>>(a[i + 2], a[i + 3], 0));
  return bytes;
}

}  // namespace ferrule::op
