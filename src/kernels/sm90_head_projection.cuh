// The product that makes one attention head's queries, keys and values, for `kSequences` sequences: an item.
//
// A block strides over the items. A producer warp fills a ring with their rows and the head's columns of
// weights, and each warp group multiplies 64 rows.
#pragma once

#include "sm90_octets.cuh"

namespace ferrule::sm90 {

struct HeadItem {
  int sequence;
  int head;
};

template <class Tile, class Epilogue, class Problem>
class HeadProjection {
  static constexpr int kWarps = 4 * Tile::kGroups;
  static constexpr int kRows = 64 * Tile::kGroups;
  static constexpr int kSequenceRows = kRows / Tile::kSequences;
  static constexpr int kStages = Tile::kStages;
  /// The queries', the keys' and the values'.
  static constexpr int kColumns = Tile::kColumns;
  static constexpr int kStageBytes = (kRows + kColumns) * 128;
  using PerColumn = typename Epilogue::PerColumn;

 public:
  using Sums = float[1][kColumns / 2];
  using Packed = Vector<typename Tile::Element, 8>;
  /// The ring, each warp's per-column operands, barriers.
  static constexpr int kSharedBytes =
      kStages * kStageBytes + kWarps * kColumns / 8 * sizeof(PerColumn) + 2 * kStages * 8;

  HeadProjection(char* shared, const Epilogue& epilogue, const Problem& problem, u32 warp, bool reversed)
      : epilogue_(epilogue),
        problem_(problem),
        warp_(warp),
        reversed_(reversed),
        ring_(shared_address(shared)),
        operands_(reinterpret_cast<PerColumn*>(shared + kStages * kStageBytes) + warp * kColumns / 8),
        full_{ring_ + kSharedBytes - 2 * kStages * 8},
        empty_(full_[kStages]),
        length_(problem.key_count()),
        items_((problem.sequence_count() + Tile::kSequences - 1) / Tile::kSequences * Tile::kHeads) {}

  void set_up() const {
    if (threadIdx.x >= kStages) return;
    full_[threadIdx.x].initialize(1);
    empty_[threadIdx.x].initialize(kWarps);
  }

  bool has_round(u32 round) const { return blockIdx.x + round * gridDim.x < items_; }

  HeadItem item_of(u32 round) const {
    u32 number = blockIdx.x + round * gridDim.x;
    if (reversed_) number = items_ - 1 - number;
    return {static_cast<int>(number / Tile::kHeads) * Tile::kSequences,
            static_cast<int>(number % Tile::kHeads)};
  }

  /// Which of an item's sequences this warp works on.
  int own_place() const { return Tile::kSequences > 1 ? warp_ * 16 / kSequenceRows : 0; }
  /// That sequence, or the last one if it does not exist.
  int own_sequence(HeadItem item) const {
    return min(item.sequence + own_place(), problem_.sequence_count() - 1);
  }
  /// Of this thread's upper or lower row.
  int own_token(int half) const { return warp_ * 16 % kSequenceRows + half * 8 + lane() / 4; }
  bool exists(HeadItem item, int half) const {
    return item.sequence + own_place() < problem_.sequence_count() && own_token(half) < length_;
  }

  /// `weights` is [depth step][padded column][128 bytes], as the stages hold them.
  void produce(const TensorMap& input, const char* weights) const {
    // Weights do not depend on the kernel before, so the ring's first lap of them loads while it still runs.
    constexpr u32 kPreloaded = Tile::kSteps < kStages ? Tile::kSteps : kStages;
#pragma unroll 1
    for (u32 step = 0; step < kPreloaded; ++step) load_weights(step, weights, step, item_of(0).head);
    await_previous_kernel();
#pragma unroll 1
    for (u32 round = 0, turn = 0; has_round(round); ++round) {
      const HeadItem item = item_of(round);
#pragma unroll 1
      for (int step = 0; step < Tile::kSteps; ++step, ++turn) {
        const u32 stage = turn % kStages;
        if (turn >= kPreloaded) {
          empty_[stage].wait(turn / kStages % 2 ^ 1);
          load_weights(stage, weights, step, item.head);
        }
#pragma unroll
        for (int i = 0; i < Tile::kSequences; ++i) {
          load_tile(ring_ + stage * kStageBytes + i * kSequenceRows * 128, input, step * 64,
                    (item.sequence + i) * length_, full_[stage]);
        }
      }
    }
  }

  /// Starts a step, and waits for all that was started before it.
  void multiply_step(Sums& sums, int step) {
    const u32 stage = ring_ + turn_ % kStages * kStageBytes;
    const u64 input = describe_tile(stage + warp_ / 4 * 64 * 128);
    const u64 weights = describe_tile(stage + kRows * 128);
    full_[turn_ % kStages].wait(turn_ / kStages % 2);
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < Tile::kParts; ++part)
      Tile::multiply(sums[0], input + part * 2, weights + part * 2, part > 0 || step > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0) release_previous();
    ++turn_;
  }

  /// Runs an item's remaining steps, and gets what its epilogue needs. A load may be stuck behind a whole
  /// ring of stages, so none is used before the last step.
  void multiply_from(Sums& sums, HeadItem item, int first_step) {
    PerColumn constants = {};
    if (lane() < kColumns / 8) constants = epilogue_.load_columns(product_octet(item, lane()));
    const Vector<float, 2> shares[2] = {epilogue_.load_share(product_row(item, 0)),
                                        epilogue_.load_share(product_row(item, 1))};
    __syncwarp();
#pragma unroll 1
    for (int step = first_step; step < Tile::kSteps; ++step) multiply_step(sums, step);
    if (lane() < kColumns / 8) operands_[lane()] = constants;
    load_rows(item, shares);
    __syncwarp();
    wgmma_wait<0>();
    pin(sums[0]);
    release_previous();
  }

  /// This thread's upper and lower octet of results in a span of 32 columns.
  void finish(Packed (&results)[2], const Sums& sums, HeadItem item, int span) const {
    const int octet = product_octet(item, span * 4) + lane() % 4;
    const PerColumn constants = operands_[span * 4 + lane() % 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = product_row(item, half);
      float values[8];
      Octets<Tile>::gather(values, sums, span * 2 + half);
      epilogue_.finish(row, octet, values, constants, epilogue_.load_elements(row, octet), results + half,
                       rows_[half]);
    }
  }

 private:
  static int lane() { return threadIdx.x % 32; }

  /// A row that does not exist is the nearest one that does.
  int product_row(HeadItem item, int half) const {
    return own_sequence(item) * length_ + min(own_token(half), length_ - 1);
  }
  int product_octet(HeadItem item, int octet) const {
    const int part = min(octet / (Tile::kHead / 8), 2);
    return problem_.first_column(item.head, part) / 8 + octet - part * (Tile::kHead / 8);
  }

  /// The item of a row's first head makes its stores.
  void load_rows(HeadItem item, const Vector<float, 2> (&shares)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_[half] = epilogue_.load_row(product_row(item, half), shares[half]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (item.head == 0 && lane() % 4 == 0 && exists(item, half))
        epilogue_.store_row(product_row(item, half), rows_[half]);
    }
  }

  void load_weights(u32 stage, const char* weights, int step, int head) const {
    full_[stage].arrive_and_expect(kStageBytes);
#pragma unroll
    for (int part = 0; part < 3; ++part) {
      const int bytes = (part < 2 ? Tile::kHead : Tile::kValue) * 128;
      const i64 column = i64{step} * Tile::kPaddedColumns + problem_.first_column(head, part);
      load_bytes<1>(ring_ + stage * kStageBytes + (kRows + part * Tile::kHead) * 128, weights + column * 128,
                    bytes, full_[stage]);
    }
  }

  void release_previous() const {
    if (lane() == 0) empty_[(turn_ - 1) % kStages].arrive();
  }

  const Epilogue& epilogue_;
  const Problem& problem_;
  u32 warp_;
  bool reversed_;
  u32 ring_;
  PerColumn* operands_;
  Barrier full_;
  Barrier empty_;
  int length_;
  u32 items_;
  /// Counts the steps of all this block's items.
  u32 turn_ = 0;
  typename Epilogue::PerRow rows_[2];
};

}  // namespace ferrule::sm90
