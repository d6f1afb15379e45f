// A product that makes queries, keys and values, and the attention that reads them, in one kernel for Hopper.
//
// A warp group's queries stay in its registers, and its keys and values go to shared memory. All keep the
// order of the packed weights' columns: that of a head does not matter to its scores, and that of the values
// leaves each thread whole octets of results.
// With `kOverlaps`, an item's attention runs in pieces between the first steps of the next item's product.
#pragma once

#include "member_clock.cuh"
#include "sm90_head_projection.cuh"
#include "sm90_scores.cuh"

namespace ferrule::sm90 {

template <class Tile, class Epilogue, class Problem>
class SelfAttentionKernel {
  using Projection = HeadProjection<Tile, Epilogue, Problem>;
  using Sums = typename Projection::Sums;
  using Packed = typename Projection::Packed;
  using Queries = u32[Tile::kHead / 4];
  static constexpr int kWarps = 4 * Tile::kGroups;
  static constexpr int kRows = 64 * Tile::kGroups;
  static constexpr int kHeadSpans = Tile::kHead / 32;
  /// Keys and values lie in boxes of 64 columns.
  static constexpr int kBoxBytes = kRows * 128;
  static constexpr int kHeadBoxes = (Tile::kHead + 63) / 64;
  static constexpr int kValueBoxes = (Tile::kValue + 63) / 64;
  static constexpr int kBoxesBytes = (kHeadBoxes + kValueBoxes) * kBoxBytes;
  static constexpr int kOverlappedSteps = 5;
  static_assert(!Tile::kOverlaps || Tile::kSteps > kOverlappedSteps);

 public:
  /// Shared memory: keys, values, the projection's own, two barriers and an unread word. `reversed` is as in
  /// MatrixProblem.
  SelfAttentionKernel(char* shared, const Epilogue& epilogue, const Problem& problem, bool reversed)
      : problem_(problem),
        // The shuffle tells the compiler that the whole warp agrees.
        warp_(__shfl_sync(~0U, threadIdx.x / 32, 0)),
        projection_(shared + kBoxesBytes, epilogue, problem, warp_, reversed),
        keys_(shared_address(shared)),
        keys_written_{keys_ + kBoxesBytes + Projection::kSharedBytes},
        keys_read_(keys_written_[1]) {}

  void run(const TensorMap& input, const char* weights, const char* next_weights, int next_bytes,
           u64* ticks) {
    projection_.set_up();
    if (threadIdx.x < 2) keys_written_[threadIdx.x].initialize(kWarps);
    if (threadIdx.x == 32) prefetch(input);
    fence_async_proxy();
    __syncthreads();
    start_next_kernel();

    if (warp_ >= kWarps) {
      if constexpr (Tile::kGroups > 1) shrink_registers_to<Tile::kGroups == 2 ? 40 : 32>();
      if (warp_ == kWarps && elect_one()) projection_.produce(input, weights);
    } else {
      if constexpr (Tile::kGroups > 1) grow_registers_to<Tile::kGroups == 2 ? 232 : 160>();
      if (warp_ == 0) prefetch_share_to_l2(next_weights, next_bytes);
      consume(threadIdx.x == 0 ? ticks : nullptr);
    }
  }

 private:
  static int lane() { return threadIdx.x % 32; }

  void consume(u64* ticks) {
    await_previous_kernel();
    MemberClock clock(ticks);
    if constexpr (Tile::kOverlaps) {
      take_items_overlapped(clock);
    } else {
      take_items_in_turn(clock);
    }
  }

  void take_items_in_turn(MemberClock& clock) {
#pragma unroll 1
    for (u32 round = 0; projection_.has_round(round); ++round) {
      const HeadItem item = projection_.item_of(round);
      Sums sums;
      project(sums, item, 0);
      Queries queries;
      share_out(queries, sums, item, round);
      clock.lap(0);
      attend(queries, item, round, [](int /*step*/) { wgmma_wait<0>(); });
      clock.lap(1);
    }
  }

  void take_items_overlapped(MemberClock& clock) {
    HeadItem item = projection_.item_of(0);
    Sums sums;
    project(sums, item, 0);
    Queries queries;
    u32 round = 0;
#pragma unroll 1
    for (;; ++round) {
      share_out(queries, sums, item, round);
      if (!projection_.has_round(round + 1)) break;
      attend(queries, item, round, [&](int step) { projection_.multiply_step(sums, step); });
      projection_.multiply_step(sums, kOverlappedSteps);
      item = projection_.item_of(round + 1);
      project(sums, item, kOverlappedSteps + 1);
    }
    clock.lap(0);
    attend(queries, item, round, [](int /*step*/) { wgmma_wait<0>(); });
    // Each attention that ran beside a product is taken to have been as long as this one.
    clock.lap(1, round + 1);
  }

  int batch_of(HeadItem item) const { return projection_.own_sequence(item) * Tile::kHeads + item.head; }

  /// Also scores a few keys, only to bring a padding mask into the multiprocessor's cache in good time.
  void project(Sums& sums, HeadItem item, int first_step) {
    float probe[2] = {};
    if constexpr (Tile::kScale == 0) {
      const int last = problem_.key_count() - 1;
      problem_.score(batch_of(item), min(projection_.own_token(0), last),
                     min(lane() * Tile::kKeys / 64, last / 2), probe);
    }
    projection_.multiply_from(sums, item, first_step);
    // An empty statement would not keep the assembler from dropping the loads.
    if constexpr (Tile::kScale == 0)
      asm volatile("st.shared.f32 [%0], %1;" ::"r"(keys_read_[1].address), "f"(probe[0]));
  }

  /// Finishes the product. Keys and values come first, since other warps wait for them.
  void share_out(Queries& queries, const Sums& sums, HeadItem item, u32 round) const {
    if (round > 0) keys_read_.wait((round - 1) % 2);
#pragma unroll
    for (int span = kHeadSpans; span < Tile::kColumns / 32; ++span) {
      const bool is_value = span >= 2 * kHeadSpans;
      const int place = is_value ? span - 2 * kHeadSpans + 2 * kHeadBoxes : span - kHeadSpans;
      Packed octets[2];
      projection_.finish(octets, sums, item, span);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // Rows past the end are another sequence's, and a weight of zero would not hide their NaN.
        if (is_value && problem_.key_count() < Tile::kKeys &&
            projection_.own_token(half) >= problem_.key_count())
          octets[half] = {};
        const u32 row = warp_ * 16 + half * 8 + lane() % 8;
        const u32 chunk = (place % 2 * 4 + lane() / 8) ^ lane() % 8;
        store_matrices(keys_ + place / 2 * kBoxBytes + row * 128 + chunk * 16, octets[half].words);
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane() == 0) keys_written_.arrive();
#pragma unroll
    for (int span = 0; span < kHeadSpans; ++span) {
      Packed octets[2];
      projection_.finish(octets, sums, item, span);
#pragma unroll
      for (int i = 0; i < 8; ++i) queries[span * 8 + i] = octets[i % 2].words[i / 2];
    }
    pin(queries);
    __syncwarp();
  }

  /// `meanwhile` is called with each step below `kOverlappedSteps`, and waits for what was started before it.
  /// The pins keep each piece of work between its two calls.
  template <class Meanwhile>
  void attend(const Queries& queries, HeadItem item, u32 round, Meanwhile meanwhile) const {
    constexpr int kPairs = Scores<Tile>::kPairs;
    const int batch = batch_of(item);
    const u32 keys = keys_ + projection_.own_place() * (kBoxBytes / Tile::kSequences);
    meanwhile(0);
    Scores<Tile> scores;
    keys_written_.wait(round % 2);
    start_scoring(scores, queries, keys);
    meanwhile(1);
    pin(scores.values);
    // What masks need of each key would else be computed once for all items, and then be spilled.
    int token = projection_.own_token(0);
    int first_key = 0;
    compute_now(token);
    if constexpr (!Tile::kHasFixedLength) compute_now(first_key);
    if constexpr (Tile::kScale == 0) scores.apply_score(problem_, batch, token, first_key);
    scores.hide_keys_from(problem_.key_count() - first_key);
    float largest[2] = {scores.largest(0, minus_infinity()), scores.largest(1, minus_infinity())};
    pin(largest);
    meanwhile(2);
    u32 weights[kPairs];
    float totals[2] = {};
    pin(largest);
    scores.template weigh<0, kPairs / 2>(weights, totals, largest);
    pin(totals);
    meanwhile(3);
    pin(largest);
    scores.template weigh<kPairs / 2, kPairs>(weights, totals, largest);
    float sums[kValueBoxes][32];
    start_mixing_values<Tile, kRows>(sums, weights, keys + kHeadBoxes * kBoxBytes, false);
    meanwhile(4);
#pragma unroll
    for (auto& box : sums) pin(box);
    if (lane() == 0) keys_read_.arrive();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      finish_row<Tile, true>(
          totals[half], [&](int octet, int i) { return sums[octet / 8][octet % 8 * 4 + half * 2 + i]; },
          [&](int octet, const float(&values)[8]) {
            if (projection_.exists(item, half))
              problem_.finish(batch, projection_.own_token(half), octet, values);
          });
    }
    __syncwarp();
  }

  static void start_scoring(Scores<Tile>& scores, const Queries& queries, u32 keys) {
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < Tile::kHead / 16; ++part) {
      Tile::multiply_keys(scores.values, queries + 4 * part,
                          describe_tile(keys) + part / 4 * kRows * 8 + part % 4 * 2, part > 0);
    }
    wgmma_commit();
  }

  const Problem& problem_;
  u32 warp_;
  Projection projection_;
  u32 keys_;
  /// Every warp arrives at each of these once for an item. They stand for the values too.
  Barrier keys_written_;
  Barrier keys_read_;
};

}  // namespace ferrule::sm90
