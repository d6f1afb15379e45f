// Hopper's fused attention, on wgmma, fed by the copy engine.
//
// A block strides over items, each 64 queries for every warp group, and runs an online softmax over tiles of
// keys. The tiles of all its items pass through one ring, so an item loads while the one before is computed.
// There is no producer warp, whose registers would cost a warp group: the last warp to leave a stage refills
// it.
#pragma once

#include "sm90_scores.cuh"

namespace ferrule::sm90 {

struct AttentionMaps {
  const TensorMap& queries;
  const TensorMap& keys;
  const TensorMap& values;
};

template <class Tile, class Problem>
class AttentionKernel {
  static constexpr int kWarps = 4 * Tile::kGroups;
  static constexpr int kRows = 64 * Tile::kGroups;
  static constexpr int kKeys = Tile::kKeys;
  static constexpr int kStages = Tile::kStages;
  static constexpr int kQueryBuffers = Tile::kQueryBuffers;
  /// A box is 64 elements wide. The copy engine fills what lies outside a tensor with zeros.
  static constexpr int kHeadBoxes = (Tile::kHead + 63) / 64;
  static constexpr int kValueBoxes = (Tile::kValue + 63) / 64;
  static constexpr int kQueryBytes = kHeadBoxes * kRows * 128;
  static constexpr int kKeyBytes = kHeadBoxes * kKeys * 128;
  static constexpr int kStageBytes = kKeyBytes + kValueBoxes * kKeys * 128;
  static constexpr int kBarriers = 2 * kStages + kQueryBuffers;
  static constexpr int kBufferBytes = kQueryBuffers * kQueryBytes + kStages * kStageBytes;

  /// The softmax so far, of a thread's upper and lower row.
  struct State {
    float largest[2];
    float totals[2];
    float sums[kValueBoxes][32];
  };

 public:
  AttentionKernel(char* shared, const Problem& problem, AttentionMaps maps)
      : problem_(problem),
        maps_(maps),
        query_buffers_(shared_address(shared)),
        ring_(query_buffers_ + kQueryBuffers * kQueryBytes),
        keys_full_{query_buffers_ + kBufferBytes},
        values_full_(keys_full_[kStages]),
        queries_full_(values_full_[kStages]),
        leavers_(reinterpret_cast<u32*>(shared + kBufferBytes + 8 * kBarriers)),
        queries_(problem.query_count()),
        keys_(problem.key_count()),
        query_tiles_((queries_ + kRows - 1) / kRows),
        key_tiles_((keys_ + kKeys - 1) / kKeys),
        items_(problem.batch_count() * query_tiles_),
        // The shuffle tells the compiler that the whole warp agrees.
        warp_(__shfl_sync(~0U, threadIdx.x / 32, 0)) {}

  void run() const {
    if (threadIdx.x < kBarriers) keys_full_[threadIdx.x].initialize(1);
    if (threadIdx.x < kStages) leavers_[threadIdx.x] = 0;
    if (threadIdx.x == 32) prefetch(maps_.queries);
    if (threadIdx.x == 64) prefetch(maps_.keys);
    if (threadIdx.x == 96) prefetch(maps_.values);
    fence_async_proxy();
    __syncthreads();
    start_next_kernel();
    await_previous_kernel();
    if (warp_ == 0 && elect_one()) {
#pragma unroll 1
      for (u32 turn = 0; turn < max(kStages, kQueryBuffers); ++turn) {
        if (turn < kQueryBuffers) load_queries(turn);
        if (turn < kStages) load_keys(turn);
      }
    }
#pragma unroll 1
    for (u32 round = 0; item_of(round) < items_; ++round) attend(round);
  }

 private:
  static u32 item_of(u32 round) { return blockIdx.x + round * gridDim.x; }
  u32 stage_of(u32 turn) const { return ring_ + turn % kStages * kStageBytes; }

  template <int kBoxes, int kBoxRows>
  static void load(u32 to, const TensorMap& map, int row, OuterCoordinates at, Barrier full) {
    full.arrive_and_expect(kBoxes * kBoxRows * 128);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) load_tile(to + box * kBoxRows * 128, map, box * 64, row, at, full);
  }

  void load_queries(u32 round) const {
    const u32 item = item_of(round);
    if (item >= items_) return;
    load<kHeadBoxes, kRows>(query_buffers_ + round % kQueryBuffers * kQueryBytes, maps_.queries,
                            item % query_tiles_ * kRows, problem_.queries_at(item / query_tiles_),
                            queries_full_[round % kQueryBuffers]);
  }

  /// Turns count the tiles of keys over all this block's items.
  void load_keys(u32 turn) const {
    const u32 item = item_of(turn / key_tiles_);
    if (item >= items_) return;
    const int batch = item / query_tiles_;
    const int first_key = turn % key_tiles_ * kKeys;
    load<kHeadBoxes, kKeys>(stage_of(turn), maps_.keys, first_key, problem_.keys_at(batch),
                            keys_full_[turn % kStages]);
    load<kValueBoxes, kKeys>(stage_of(turn) + kKeyBytes, maps_.values, first_key, problem_.values_at(batch),
                             values_full_[turn % kStages]);
  }

  void leave_stage(u32 turn, u32 round, bool ends_item) const {
    if (elect_one() && atomicInc(leavers_ + turn % kStages, kWarps - 1) == kWarps - 1) {
      if (ends_item) load_queries(round + kQueryBuffers);
      load_keys(turn + kStages);
    }
    __syncwarp();
  }

  void attend(u32 round) const {
    const int batch = item_of(round) / query_tiles_;
    const int group_row = item_of(round) % query_tiles_ * kRows + warp_ / 4 * 64;
    const int row = group_row + warp_ % 4 * 16 + threadIdx.x % 32 / 4;
    const u32 queries = query_buffers_ + round % kQueryBuffers * kQueryBytes + warp_ / 4 * 64 * 128;
    const u32 first_turn = round * key_tiles_;
    queries_full_[round % kQueryBuffers].wait(round / kQueryBuffers % 2);
    if (group_row >= queries_) return sit_out(round);

    State state;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      state.largest[half] = minus_infinity();
      state.totals[half] = 0;
    }
#pragma unroll 1
    for (u32 tile = 0; tile < key_tiles_; ++tile) {
      const u32 turn = first_turn + tile;
      const bool is_last = tile + 1 == key_tiles_;
      Scores<Tile> scores;
      keys_full_[turn % kStages].wait(turn / kStages % 2);
      multiply_keys(scores.values, queries, stage_of(turn));
      if constexpr (Tile::kScale == 0) scores.apply_score(problem_, batch, row, tile * kKeys);
      if (is_last) scores.hide_keys_from(keys_ - (key_tiles_ - 1) * kKeys);
      u32 weights[kKeys / 4];
      weigh(weights, state, scores, tile == 0);
      values_full_[turn % kStages].wait(turn / kStages % 2);
      multiply_values(state, weights, stage_of(turn) + kKeyBytes, tile == 0);
      leave_stage(turn, round, is_last);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      finish_row<Tile>(
          state.totals[half],
          [&](int octet, int i) { return state.sums[octet / 8][octet % 8 * 4 + half * 2 + i]; },
          [&](int octet, const float(&values)[8]) {
            if (row + half * 8 < queries_) problem_.finish(batch, row + half * 8, octet, values);
          });
    }
  }

  /// A warp group without queries still waits for each stage, lest it be counted there twice.
  void sit_out(u32 round) const {
#pragma unroll 1
    for (u32 tile = 0, turn = round * key_tiles_; tile < key_tiles_; ++tile, ++turn) {
      values_full_[turn % kStages].wait(turn / kStages % 2);
      leave_stage(turn, round, tile + 1 == key_tiles_);
    }
  }

  static void multiply_keys(float (&scores)[kKeys / 2], u32 queries, u32 keys) {
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < (Tile::kHead + 15) / 16; ++part) {
      Tile::multiply_keys(scores, describe_tile(queries) + part / 4 * kRows * 8 + part % 4 * 2,
                          describe_tile(keys) + part / 4 * kKeys * 8 + part % 4 * 2, part > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(scores);
  }

  static void weigh(u32 (&weights)[kKeys / 4], State& state, const Scores<Tile>& scores, bool is_first) {
    float decays[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float shift = scores.largest(half, state.largest[half]);
      decays[half] = weight_of<Tile>(state.largest[half], shift);
      state.largest[half] = shift;
      state.totals[half] *= decays[half];
    }
    scores.weigh(weights, state.totals, state.largest);
    if (is_first) return;
#pragma unroll
    for (int i = 0; i < 32 * kValueBoxes; ++i) state.sums[i / 32][i % 32] *= decays[i % 4 / 2];
  }

  static void multiply_values(State& state, u32 (&weights)[kKeys / 4], u32 values, bool is_first) {
    start_mixing_values<Tile, kKeys>(state.sums, weights, values, !is_first);
    wgmma_wait<0>();
#pragma unroll
    for (auto& box : state.sums) pin(box);
  }

  const Problem& problem_;
  AttentionMaps maps_;
  u32 query_buffers_;
  u32 ring_;
  Barrier keys_full_;
  Barrier values_full_;
  Barrier queries_full_;
  /// The warps that are done with each stage.
  u32* leavers_;
  int queries_;
  int keys_;
  u32 query_tiles_;
  u32 key_tiles_;
  u32 items_;
  u32 warp_;
};

}  // namespace ferrule::sm90
