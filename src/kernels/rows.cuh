// Work on whole rows. All threads of a block must make each call of a function here.
#pragma once

#include "scalar.cuh"

// A member of a super kernel has no shared memory of its own, and finds the array at `offset` in its share.
#ifndef FERRULE_BLOCK_ARRAY
#define FERRULE_BLOCK_ARRAY(Type, name, count, offset) __shared__ Type name[count]
#endif

namespace ferrule {

/// `kParts` threads, `kStride` apart, each hold a part of the same N results. Leaves the whole in part 0.
template <int kThreads, int kParts, int kStride, class T, int N, class Combine>
void combine_parts(T (&results)[N], Combine combine) {
  FERRULE_BLOCK_ARRAY(T, parts, N * kThreads, 0);
  const int thread = threadIdx.x;
  const int part = thread / kStride % kParts;
#pragma unroll
  for (int left = kParts / 2; left > 0; left /= 2) {
    if (part >= left && part < 2 * left) {
#pragma unroll
      for (int i = 0; i < N; ++i) parts[i * kThreads + thread] = results[i];
    }
    __syncthreads();
    if (part < left) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        results[i] = combine(results[i], parts[i * kThreads + thread + left * kStride]);
    }
  }
}

/// `kParts` neighbouring threads each hold a part of one result, and all get the whole. Each call in a kernel
/// has its own `kCall`, and so its own shared memory.
template <int kThreads, int kParts, int kCall, class T, class Combine>
T share_total(T part, Combine combine) {
#pragma unroll
  for (int bits = 1; bits < kParts && bits < 32; bits *= 2) part = combine(part, exchange(part, bits));
  if constexpr (kParts > 32) {
    FERRULE_BLOCK_ARRAY(T, warps, kThreads / 32, kCall * 256);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = part;
    __syncthreads();
    const T* own = warps + threadIdx.x / kParts * (kParts / 32);
    part = own[0];
#pragma unroll
    for (int warp = 1; warp < kParts / 32; ++warp) part = combine(part, own[warp]);
  }
  return part;
}

/// The softmax-weighted sum of values that come one at a time. It is one thread's own.
struct OnlineSoftmax {
  float largest = -bit_cast<float>(0x7F800000);
  float total = 0;
  float sum = 0;

  void add(float score, float value) {
    const float next = op::max(largest, score);
    const float shift = next == -bit_cast<float>(0x7F800000) ? 0 : next;
    const float decay = expf(largest - shift);
    const float weight = expf(score - shift);
    total = total * decay + weight;
    sum = sum * decay + weight * value;
    largest = next;
  }

  float result(bool zero_if_nan) const { return zero_if_nan && !(total > 0) ? 0 : sum / total; }
};

/// Each thread runs over one stretch of the row twice: for its total, then from the total of those before it.
template <int kThreads, class In, class Out, class T, class Combine>
void prefix_row(const In* input, Out* output, i64 length, T neutral, Combine combine) {
  FERRULE_BLOCK_ARRAY(T, totals, kThreads, 0);
  const int thread = threadIdx.x;
  const i64 stretch = (length + kThreads - 1) / kThreads;
  const i64 begin = op::min(thread * stretch, length);
  const i64 end = op::min(begin + stretch, length);
  T running = neutral;
  for (i64 i = begin; i < end; ++i) running = combine(running, widen(input[i]));
  totals[thread] = running;
  __syncthreads();
  running = neutral;
  for (int before = 0; before < thread && begin < end; ++before) running = combine(running, totals[before]);
  for (i64 i = begin; i < end; ++i) {
    running = combine(running, widen(input[i]));
    output[i] = narrow<Out>(running);
  }
}

/// A bitonic network whose comparators all point one way, so that the row needs no padding to a power of two.
template <int kThreads, bool kDescending, class In>
void sort_row(const In* input, i64* positions, i64 length) {
  const auto is_below = [](auto a, auto b) { return a < b || (b != b && a == a); };
  const auto order_pair = [&](i64 first, i64 second) {
    const i64 p = positions[first];
    const i64 q = positions[second];
    const auto earlier = widen(input[kDescending ? q : p]);
    const auto later = widen(input[kDescending ? p : q]);
    if (is_below(later, earlier) || (!is_below(earlier, later) && q < p)) {
      positions[first] = q;
      positions[second] = p;
    }
  };
  for (i64 i = threadIdx.x; i < length; i += kThreads) positions[i] = i;
  for (i64 run = 1; run < length; run *= 2) {
    for (i64 gap = run; gap > 0; gap /= 2) {
      __syncthreads();
      for (i64 pair = threadIdx.x; pair < length; pair += kThreads) {
        const i64 first = 2 * pair - (pair & (gap - 1));
        const i64 second = first ^ (gap == run ? 2 * run - 1 : gap);
        if (first >= length) break;
        if (second < length) order_pair(first, second);
      }
    }
  }
}

}  // namespace ferrule
