// What the attention kernels share. Four neighbouring threads, a quad, hold each row between them.
#pragma once

#include "scalar.cuh"

namespace ferrule {

inline float minus_infinity() { return -bit_cast<float>(0x7F800000); }

/// A `Tile::kScale` other than 0 is all that the score does, and is applied here.
/// While every key so far is masked, the weights must come out as 0 and not as NaN.
template <class Tile>
float weight_of(float score, float largest) {
  constexpr float kLog2E = 1.44269504F;
  const float shift = largest == minus_infinity() ? 0 : largest;
  if constexpr (Tile::kScale == 0) return approximate_exp2((score - shift) * kLog2E);
  return approximate_exp2(fmaf(score, Tile::kScale * kLog2E, -shift * (Tile::kScale * kLog2E)));
}

inline float largest_in_quad(float value) {
  value = fmaxf(value, exchange(value, 1));
  return fmaxf(value, exchange(value, 2));
}

/// Four threads each hold a pair from four octets, and end with one whole octet each.
inline void transpose_in_quad(float (&values)[8]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if ((i / 2 & bit) != 0) continue;
      const bool is_high = (threadIdx.x & bit) != 0;
      const float received = exchange(is_high ? values[i] : values[i + 2 * bit], bit);
      values[i] = is_high ? received : values[i];
      values[i + 2 * bit] = is_high ? values[i + 2 * bit] : received;
    }
  }
}

/// Divides a row's sums by its total, of which each thread holds a part, and calls `finish` with each of this
/// thread's octets. `sum_at` takes the number of an octet and a position in this thread's pair.
/// With `kIsPacked`, the values' columns had the order of packed weights, so the pairs make an octet already.
template <class Tile, bool kIsPacked = false, class SumAt, class Finish>
void finish_row(float total, SumAt sum_at, Finish finish) {
  total += exchange(total, 1);
  total += exchange(total, 2);
  const bool is_zero = Tile::kZeroIfNan && !(total > 0);
  const float scale = approximate_reciprocal(total);
#pragma unroll
  for (int span = 0; span < (Tile::kValue + 31) / 32; ++span) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = is_zero ? 0 : sum_at(4 * span + i / 2, i % 2) * scale;
    if constexpr (!kIsPacked) transpose_in_quad(values);
    const int octet = span * 4 + threadIdx.x % 4;
    if (octet * 8 < Tile::kValue) finish(octet, values);
  }
}

}  // namespace ferrule
