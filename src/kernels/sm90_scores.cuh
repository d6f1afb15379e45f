// A thread's part of a tile of attention scores, as wgmma leaves it: each four are of two neighbouring keys
// for the upper row, and then for the lower.
#pragma once

#include "sm90.cuh"
#include "softmax.cuh"

namespace ferrule::sm90 {

template <class Tile>
struct Scores {
  static constexpr int kKeys = Tile::kKeys;
  static constexpr int kPairs = kKeys / 4;

  /// Turns products into scores. Rows and keys that do not exist read what the last ones read.
  template <class Problem>
  void apply_score(const Problem& problem, int batch, int row, int first_key) {
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      float pair[2] = {values[i], values[i + 1]};
      const int number = first_key / 2 + i / 4 * 4 + threadIdx.x % 4;
      problem.score(batch, min(row + i % 4 * 4, problem.query_count() - 1),
                    min(number, (problem.key_count() - 1) / 2), pair);
      values[i] = pair[0];
      values[i + 1] = pair[1];
    }
  }

  void hide_keys_from(int present) {
    if (present == kKeys) return;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      if (i / 4 * 8 + i % 2 + static_cast<int>(threadIdx.x % 4 * 2) >= present) values[i] = minus_infinity();
    }
  }

  /// Over the whole quad's keys of the upper or lower row.
  float largest(int half, float so_far) const {
    // Two chains of dependent operations take half as long as one.
    float chains[2] = {so_far, minus_infinity()};
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      chains[i % 2] = fmaxf(chains[i % 2], values[i / 2 * 4 + half * 2 + i % 2]);
    return largest_in_quad(fmaxf(chains[0], chains[1]));
  }

  /// Rounds the weights of some pairs as wgmma wants them, and adds them to their rows' totals.
  template <int kFirst = 0, int kEnd = kPairs>
  void weigh(u32 (&weights)[kPairs], float (&totals)[2], const float (&shifts)[2]) const {
#pragma unroll
    for (int i = kFirst; i < kEnd; ++i) {
      const float pair[2] = {weight_of<Tile>(values[2 * i], shifts[i % 2]),
                             weight_of<Tile>(values[2 * i + 1], shifts[i % 2])};
      totals[i % 2] += pair[0] + pair[1];
      weights[i] = Vector<typename Tile::Element, 2>::of(pair).words[0];
    }
  }

  float values[kKeys / 2];
};

/// Starts the product of weights and values. Those lie in boxes of 64 columns and `kBoxRows` keys.
template <class Tile, int kBoxRows, int kBoxes>
void start_mixing_values(float (&sums)[kBoxes][32], u32 (&weights)[Tile::kKeys / 4], u32 values, bool adds) {
  pin(weights);
  wgmma_fence();
#pragma unroll
  for (int part = 0; part < Tile::kKeys / 16; ++part) {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      Tile::multiply_values(sums[box], weights + 4 * part,
                            describe_tile(values) + box * kBoxRows * 8 + part * 128, part > 0 || adds);
    }
  }
  wgmma_commit();
}

}  // namespace ferrule::sm90
