// The tuner's own kernels: random inputs, and the distance between two results.
#pragma once

#include "scalar.cuh"

namespace ferrule {

/// Floats in [-1, 1), and any bytes. Other types may be indices, so they get zeros.
template <class T>
void fill_with_noise(T* data, i64 count, u64 seed) {
  for (i64 i = blockIdx.x * i64{blockDim.x} + threadIdx.x; i < count; i += i64{gridDim.x} * blockDim.x) {
    u64 bits = (i + (seed << 40)) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9;
    using Wide = decltype(widen(T{}));
    const bool is_float = kSame<Wide, float> || kSame<Wide, double>;
    if constexpr (kSame<T, i8> || kSame<T, u8>) {
      data[i] = static_cast<T>(bits >> 40);
    } else {
      data[i] = narrow<T>(static_cast<Wide>(is_float ? static_cast<float>(bits >> 40) * 0x1p-23F - 1 : 0));
    }
  }
}

/// Adds the squared error to sums[0] and the squared expectation to sums[1]. NaN matches only NaN.
template <class T>
void add_squared_error(const T* actual, const T* expected, i64 count, double* sums) {
  double error = 0;
  double norm = 0;
  for (i64 i = blockIdx.x * i64{blockDim.x} + threadIdx.x; i < count; i += i64{gridDim.x} * blockDim.x) {
    const double a = widen(actual[i]);
    const double e = widen(expected[i]);
    if (a != e && (a == a || e == e)) error += (a - e) * (a - e);
    if (e - e == 0) norm += e * e;
  }
  for (int gap = 16; gap > 0; gap /= 2) {
    error += __shfl_xor_sync(~0U, error, gap);
    norm += __shfl_xor_sync(~0U, norm, gap);
  }
  if (threadIdx.x % 32 != 0) return;
  atomicAdd(sums, error);
  atomicAdd(sums + 1, norm);
}

}  // namespace ferrule
