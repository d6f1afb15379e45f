// Stands in for kernels/device.cuh and CUDA's built-ins, so that generic kernels compile as host C++.
#pragma once

#include <math.h>
#include <string.h>

#define __global__
#define __launch_bounds__(...)
#define __builtin_assume(condition)
#define __shared__ static

struct Coordinate {
  unsigned x;
};
static Coordinate threadIdx;
static Coordinate blockIdx;

/// What the test lends to the kernels.
struct Host {
  void (*yield)();
  float (*from_half)(unsigned short);
  unsigned short (*to_half)(float);
  unsigned short (*to_bfloat)(float);
};
extern "C" {
Host host;
char* dynamic_shared_memory;
}

inline void __syncthreads() {
  const Coordinate mine = threadIdx;
  host.yield();
  threadIdx = mine;
}

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
T atomicCAS(T* address, T expected, T value) {
  const T before = *address;
  if (before == expected) *address = value;
  return before;
}

template <class T>
void atomicAdd(T* address, T value) {
  *address += value;
}

inline long long clock64() { return 0; }

template <class T>
T& argument(void* address) {
  return *static_cast<T*>(address);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments, unsigned block, unsigned thread) {
  struct Caller {
    Caller(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  blockIdx = {block};
  threadIdx = {thread};
  Caller{kernel, argument<Parameters>(*arguments++)...};
}

namespace ferrule {

inline constexpr bool kOverlapsPreviousKernel = true;
inline void start_next_kernel() {}
inline void await_previous_kernel() {}
inline void prefetch_constant(const void* /*data*/, int /*bytes*/) {}
inline float approximate_exp2(float value) { return exp2f(value); }
inline float approximate_reciprocal(float value) { return 1 / value; }
template <bool kSigned>
unsigned floats_to_bytes(float low, float high, unsigned above) {
  const auto byte = [](float value) {
    const float held = std::fmin(std::fmax(std::rint(value), kSigned ? -128 : 0), kSigned ? 127 : 255);
    return std::isnan(value) ? 0U : static_cast<unsigned>(static_cast<int>(held)) & 0xFF;
  };
  return byte(low) | byte(high) << 8 | above << 16;
}

inline float approximate_sqrt(float value) { return std::sqrt(value); }

template <class T>
T exchange(T value, int bits) {
  static T values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ bits];
  __syncthreads();
  return value;
}

inline float half_to_float(unsigned short bits) { return host.from_half(bits); }
inline unsigned short float_to_half(float value) { return host.to_half(value); }
inline unsigned floats_to_halves(float low, float high) {
  return host.to_half(low) | unsigned{host.to_half(high)} << 16;
}
inline unsigned floats_to_bfloats(float low, float high) {
  return host.to_bfloat(low) | unsigned{host.to_bfloat(high)} << 16;
}
inline float larger_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float smaller_or_nan(float a, float b) { return a < b || a != a ? a : b; }

}  // namespace ferrule
