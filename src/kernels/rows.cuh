// Work on whole rows. All threads of a block must make each call of a function here.
#pragma once

#include "scalar.cuh"

namespace ferrule {

/// The threads that work together. In a super kernel, a team's seat takes its place.
struct WholeBlock {
  static int thread() { return threadIdx.x; }
  static void sync() { __syncthreads(); }

  /// Shared memory. A seat finds it at `kOffset` in its team's share.
  template <class T, int kCount, int kOffset>
  static T* array() {
    __shared__ T elements[kCount];
    return elements;
  }
};

inline WholeBlock this_block() { return {}; }

/// `kParts` threads, `kStride` apart, each hold a part of the same N results. Leaves the whole in part 0.
template <int kThreads, int kParts, int kStride, class Block, class T, int N, class Combine>
void combine_parts(const Block& block, T (&results)[N], Combine combine) {
  constexpr int kInWarp = kStride >= 32 ? 1 : kParts < 32 / kStride ? kParts : 32 / kStride;
#pragma unroll
  for (int left = kInWarp / 2; left > 0; left /= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] = combine(results[i], exchange(results[i], left * kStride));
  }
  if constexpr (kParts > kInWarp) {
    T* const parts = block.template array<T, N * kThreads, 0>() + block.thread();
    const int part = block.thread() / kStride % kParts;
    const int warp = part % kInWarp == 0 ? part / kInWarp : kParts;
    // Each barrier leaves an eighth of the warps.
#pragma unroll
    for (int warps = kParts / kInWarp; warps > 1; warps /= 8) {
      const int kept = warps > 8 ? warps / 8 : 1;
      if (warp >= kept && warp < warps) {
#pragma unroll
        for (int i = 0; i < N; ++i) parts[i * kThreads] = results[i];
      }
      block.sync();
      if (warp >= kept) continue;
#pragma unroll
      for (int other = kept; other < warps; other += kept) {
#pragma unroll
        for (int i = 0; i < N; ++i)
          results[i] = combine(results[i], parts[i * kThreads + other * kInWarp * kStride]);
      }
    }
  }
}

/// `kParts` neighbouring threads each hold a part of one result, and all get the whole. Each call in a kernel
/// has its own `kCall`, and so its own shared memory.
template <int kThreads, int kParts, int kCall, class Block, class T, class Combine>
T share_total(const Block& block, T part, Combine combine) {
#pragma unroll
  for (int bits = 1; bits < kParts && bits < 32; bits *= 2) part = combine(part, exchange(part, bits));
  if constexpr (kParts > 32) {
    T* const warps = block.template array<T, kThreads / 32, kCall * 256>();
    if (block.thread() % 32 == 0) warps[block.thread() / 32] = part;
    block.sync();
    const T* own = warps + block.thread() / kParts * (kParts / 32);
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
template <int kThreads, class Block, class In, class Out, class T, class Combine>
void prefix_row(const Block& block, const In* input, Out* output, i64 length, T neutral, Combine combine) {
  T* const totals = block.template array<T, kThreads, 0>();
  const int thread = block.thread();
  const i64 stretch = (length + kThreads - 1) / kThreads;
  const i64 begin = op::min(thread * stretch, length);
  const i64 end = op::min(begin + stretch, length);
  T running = neutral;
  for (i64 i = begin; i < end; ++i) running = combine(running, widen(input[i]));
  totals[thread] = running;
  block.sync();
  running = neutral;
  for (int before = 0; before < thread && begin < end; ++before) running = combine(running, totals[before]);
  for (i64 i = begin; i < end; ++i) {
    running = combine(running, widen(input[i]));
    output[i] = narrow<Out>(running);
  }
}

/// NaN is above every number.
template <class T>
bool is_below(T a, T b) {
  return a < b || (b != b && a == a);
}

/// For a row that has a thread for each element, which counts those that go before its own.
template <bool kDescending, class Block, class In>
void rank_row(const Block& block, const In* input, i64* positions, int length) {
  const int own = block.thread();
  if (own >= length) return;
  const auto value = widen(input[own]);
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < length; ++other) {
    const auto rival = widen(input[other]);
    const bool wins = kDescending ? is_below(value, rival) : is_below(rival, value);
    const bool loses = kDescending ? is_below(rival, value) : is_below(value, rival);
    rank += wins || (!loses && other < own) ? 1 : 0;
  }
  positions[rank] = own;
}

/// A bitonic network whose comparators all point one way, so that the row needs no padding to a power of two.
template <int kThreads, bool kDescending, class Block, class In>
void sort_row(const Block& block, const In* input, i64* positions, i64 length) {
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
  for (i64 i = block.thread(); i < length; i += kThreads) positions[i] = i;
  for (i64 run = 1; run < length; run *= 2) {
    for (i64 gap = run; gap > 0; gap /= 2) {
      block.sync();
      for (i64 pair = block.thread(); pair < length; pair += kThreads) {
        const i64 first = 2 * pair - (pair & (gap - 1));
        const i64 second = first ^ (gap == run ? 2 * run - 1 : gap);
        if (first >= length) break;
        if (second < length) order_pair(first, second);
      }
    }
  }
}

}  // namespace ferrule
