// The stages of chained products, and the producer that fills them. See sm90_chained.cuh.
#pragma once

#include "sm90_chained_halo.cuh"
#include "sm90_matrix.cuh"

namespace ferrule::sm90 {

struct ChainedProblem {
  /// Each is [depth step][padded column][128 bytes].
  const char* head_weights;
  const char* shortcut_weights;
  const char* middle_weights;
  const char* tail_weights;
  int rows;
  /// The stages that a tile's first input takes.
  int input_steps;
  int stages;
  int prefetches_addend;
  /// As in MatrixProblem.
  int reversed;
  const char* prefetch;
  int prefetch_bytes;
  u64* ticks;
};

struct ChainedInput {
  const TensorMap& map;
  Window window;
};

/// A tile takes a stage for each of these items: every step of the first input, with the head's weights;
/// every step of the second input; and for every chunk the weights of the shortcut, the middle and the tail,
/// of which the last two may share one. With a halo the head's items are only weights. Every thread has a
/// position of its own.
template <class Chain>
class ChainedRing {
  using Middle = typename Chain::Middle;
  using Shortcut = typename Chain::Shortcut;
  static constexpr bool kHasShortcut = Shortcut::kColumns > 0;
  static constexpr int kPaddedColumns = (Middle::kAllColumns + 31) / 32 * 32;
  static constexpr int kHeadBytes = Chain::Head::kColumns * 128;
  static constexpr int kTailBytes = Chain::Tail::kColumns * 128;
  static constexpr int kSecondSteps = Chain::Second::kSteps;
  static constexpr bool kHasHalo = Chain::Halo::kSlices > 0;

 public:
  static constexpr bool kTailIsApart = Chain::kTailIsApart;
  static constexpr int kChunkItems = 1 + kHasShortcut + kTailIsApart;
  static constexpr int kRows = 64 * Chain::kGroups;
  /// Of this block.
  static constexpr int kChunks =
      (Middle::kAllColumns + Middle::kColumns - 1) / Middle::kColumns / Chain::kSplits;
  static constexpr int kInputBytes = kRows * 128;
  /// Within their stages.
  static constexpr int kHeadAt = kHasHalo ? 0 : kInputBytes;
  static constexpr int kTailAt = kTailIsApart ? 0 : Middle::kSteps * Middle::kColumns * 128;

  ChainedRing(char* stages, Barrier barriers, const ChainedProblem& problem)
      : stages_(stages), full_(barriers), empty_(barriers[problem.stages]), problem_(problem) {}

  static int first_chunk() { return Chain::kSplits > 1 ? blockIdx.y * kChunks : 0; }

  /// The first row of this block's tile in a round; negative if it has none.
  int row_of(u32 round) const {
    const u32 tiles = (problem_.rows + kRows - 1U) / kRows;
    const u32 tile = blockIdx.x + round * gridDim.x;
    if (tile >= tiles) return -kRows;
    return (problem_.reversed ? tiles - 1 - tile : tile) * kRows;
  }

  void set_up(int lane) const {
    if (lane >= problem_.stages) return;
    full_[lane].initialize(1);
    empty_[lane].initialize(4 * Chain::kGroups);
  }

  /// Waits for the next stage, and moves past it.
  int take() {
    const int stage = stage_;
    full_[stage].wait(parity_);
    advance();
    return stage;
  }

  const char* bytes(int stage) const { return stages_ + stage * Chain::kStageBytes; }
  u32 address(int stage) const { return shared_address(stages_) + stage * Chain::kStageBytes; }

  void release(int stage) const {
    if (threadIdx.x % 32 == 0) empty_[stage].arrive();
  }

  void produce(const ChainedInput& first, const ChainedInput& second,
               const Halo<typename Chain::Halo>& halo) {
    const int inputs = problem_.input_steps + kSecondSteps;
    // Weights do not depend on the kernel before, so the ring's first lap of them loads while it still runs.
    int preloaded = min(inputs + kChunks * kChunkItems, problem_.stages);
#pragma unroll 1
    for (int item = 0; item < preloaded; ++item) {
      if (item < inputs) {
        expect_input(item, item);
      } else {
        load_chunk(item, item - inputs);
      }
    }
    for (int round = 0, row = row_of(0); row >= 0; row = row_of(++round), preloaded = 0) {
      if constexpr (kHasHalo) {
        if (round == 0) await_previous_kernel();
        halo.load(first.map, Chain::Head::kDepth, row, round);
        if (keeps_weights()) continue;
        fill(0, problem_.input_steps, preloaded, [&](int item) { expect_input(stage_, item); });
      } else {
        load_input<typename Chain::First>(first, row, 0, problem_.input_steps, preloaded);
      }
      if constexpr (kHasShortcut)
        load_input<typename Chain::Second>(second, row, problem_.input_steps, inputs, preloaded);
      fill(inputs, inputs + kChunks * kChunkItems, preloaded,
           [&](int item) { load_chunk(stage_, item - inputs); });
    }
  }

 private:
  /// With a stage for each item and only weights in them, the first lap stays for all tiles.
  bool keeps_weights() const {
    return kHasHalo && !kHasShortcut &&
           problem_.stages == Halo<typename Chain::Halo>::kSteps + kChunks * kChunkItems;
  }

  void advance() {
    if (++stage_ < problem_.stages) return;
    stage_ = 0;
    parity_ ^= keeps_weights() ? 0 : 1;
  }

  template <class Load>
  void fill(int begin, int end, int preloaded, Load load) {
#pragma unroll 1
    for (int item = begin; item < end; ++item, advance()) {
      if (item < preloaded) continue;
      empty_[stage_].wait(parity_ ^ 1);
      load(item);
    }
  }

  void expect_input(int stage, int item) const {
    const bool is_head = kHeadBytes > 0 && (!kHasShortcut || item < problem_.input_steps);
    full_[stage].arrive_and_expect(is_head ? kHeadAt + kHeadBytes : kInputBytes);
    if (!is_head) return;
    load_bytes<1>(address(stage) + kHeadAt, problem_.head_weights + i64{item} * kHeadBytes, kHeadBytes,
                  full_[stage]);
  }

  template <int kSteps>
  void load_columns(int stage, const char* weights, int chunk, int other_bytes) const {
    const int column = chunk * Middle::kColumns;
    const int bytes = min(Middle::kColumns, kPaddedColumns - column) * 128;
    full_[stage].arrive_and_expect(kSteps * bytes + other_bytes);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      load_bytes<1>(address(stage) + step * Middle::kColumns * 128,
                    weights + (step * kPaddedColumns + column) * 128, bytes, full_[stage]);
    }
  }

  void load_chunk(int stage, u32 item) const {
    const int chunk = first_chunk() + item / kChunkItems;
    if (kHasShortcut && item % kChunkItems == 0)
      return load_columns<Shortcut::kSteps>(stage, problem_.shortcut_weights, chunk, 0);
    if (kTailIsApart && item % kChunkItems == kChunkItems - 1) {
      full_[stage].arrive_and_expect(kTailBytes);
    } else {
      load_columns<Middle::kSteps>(stage, problem_.middle_weights, chunk, kTailIsApart ? 0 : kTailBytes);
      if (kTailIsApart || kTailBytes == 0) return;
    }
    load_bytes<1>(address(stage) + kTailAt, problem_.tail_weights + chunk * kTailBytes, kTailBytes,
                  full_[stage]);
  }

  /// Fills the stages of the items from `begin` to `end` with the input of a product.
  template <class Tile>
  void load_input(const ChainedInput& input, int row, int begin, int end, int preloaded) {
    const Window& window = input.window;
    const u32 line = static_cast<u32>(row) / window.output_width;
    u32 image = line / window.output_height;
    int x = (row - line * window.output_width) * window.stride_x - window.pad_x;
    int y = (line - image * window.output_height) * window.stride_y - window.pad_y;
    if constexpr (Tile::kTakesWindows) compute_now(x, y, image);
    if (begin == 0 && preloaded > 0) await_previous_kernel();
    int slice = 0;
    int tap_x = 0;
    int tap_y = 0;
#pragma unroll 1
    for (int item = begin; item < end; ++item, advance()) {
      if (item >= preloaded) {
        empty_[stage_].wait(parity_ ^ 1);
        expect_input(stage_, item);
      }
      if constexpr (Tile::kTakesWindows) {
        load_im2col(address(stage_), input.map, slice * Tile::kDepth, x, y, image, tap_x * window.dilation_x,
                    tap_y * window.dilation_y, full_[stage_]);
        if (++slice < window.steps_per_tap) continue;
        slice = 0;
        if (++tap_x < window.filter_width) continue;
        tap_x = 0;
        ++tap_y;
      } else {
        load_tile(address(stage_), input.map, slice++ * Tile::kDepth, row, full_[stage_]);
      }
    }
  }

  char* stages_;
  Barrier full_;
  Barrier empty_;
  const ChainedProblem& problem_;
  int stage_ = 0;
  int parity_ = 0;
};

}  // namespace ferrule::sm90
