// The matrix kernel of every chip since Ampere: convolutions and products on mma.sync, fed by cp.async.
//
// A block makes one tile. Its warps form `kTeams` teams, which take the steps of the depth in turn, so that a
// small tile still keeps many loads under way. In a round, each team multiplies one stage of its own ring.
#pragma once

#include "sm80_operands.cuh"
#include "sm80_output.cuh"

namespace ferrule::sm80 {

/// Sizes are arguments, so that all layers with one tile and epilogue share a binary.
struct MatrixProblem {
  /// Of one batch.
  u32 rows;
  u32 columns;
  u32 rounds;
  Divisor column_tiles;
  /// The batches if they interleave, or else the tiles down one batch.
  Divisor next_tiles;
  u32 tiles;
  /// Takes the tiles last to first, to begin with what the kernel before left in the cache.
  int reversed;
  /// What the next kernel will read first.
  const char* prefetch;
  u32 prefetch_bytes;
};

/// A warp's share of one operand for 32 bytes of depth, in blocks of 16 lines.
template <class Element, class Operand, int kLines, bool kIsColumns>
struct Fragments {
  u32 blocks[kLines / 16][4];

  void load(u32 stage, u32 first_line, int part) {
    // The instruction wants a row's halves of the depth two registers apart, and a column's side by side.
    const u32 lane = threadIdx.x % 32;
    const u32 line = (kIsColumns ? lane / 16 : lane / 8 % 2) * 8;
    const u32 byte = (kIsColumns ? lane / 8 % 2 : lane / 16) * 16 + part * 32;
#pragma unroll
    for (int block = 0; block < kLines / 16; ++block) {
      const u32 offset = Operand::kIsTransposed
                             ? stage_offset<true>(first_line + block * 16 + line, byte + lane % 8 * 2)
                             : stage_offset<false>(first_line + line + lane % 8, byte) + block * 2048;
      load_matrices<Operand::kIsTransposed>(blocks[block], stage + offset);
    }
  }

  /// Tensor cores would cut off a float32's last bits. Packed weights are rounded already.
  void round() {
    if constexpr (kSame<Element, float> && !Operand::kIsPacked) {
#pragma unroll
      for (int i = 0; i < kLines / 4; ++i) blocks[i / 4][i % 4] = round_to_tf32(blocks[i / 4][i % 4]);
    }
  }
};

template <class Tile, class Input, class Weights, class Epilogue>
class MatrixKernel {
  using Element = typename Tile::Element;
  using Mine = Seat<Tile>;
  using Octets = Choose<Tile::kTeams == 1 && !Weights::kIsTransposed, OctetsInRegisters<Tile>,
                        OctetsInShared<Tile, !Weights::kIsTransposed>>;
  static constexpr int kInputBytes = Tile::kRows * 128;
  static constexpr int kStageBytes = kInputBytes + Tile::kColumns * 128;
  static constexpr int kRoundBytes = Tile::kTeams * kStageBytes;
  static constexpr int kThreads = Tile::kTeams * Tile::kTeamThreads;

 public:
  static void run(const MatrixProblem& problem, const typename Input::Arguments& input,
                  const typename Weights::Arguments& weights, const Epilogue& epilogue) {
    __builtin_assume(threadIdx.x < kThreads);
    start_next_kernel();
    u32 outer = problem.reversed ? problem.tiles - 1 - blockIdx.x : blockIdx.x;
    const u32 column = problem.column_tiles.take_remainder(outer) * Tile::kColumns;
    u32 row = outer * Tile::kRows;
    u32 batch = 0;
    if constexpr (Tile::kHasBatches) {
      const u32 inner = problem.next_tiles.take_remainder(outer);
      row = (Tile::kInterleavesBatches ? outer : inner) * Tile::kRows;
      batch = Tile::kInterleavesBatches ? inner : outer;
    }
    const MatrixKernel kernel{problem, Input(input, batch, row, Mine::thread_in_team()),
                              Weights(weights, batch, column, Mine::thread_in_team())};
    kernel.fill_ring();
    Output<Tile, Octets, Epilogue> output(
        epilogue, {batch * problem.rows + row, column, (batch + 1) * problem.rows, problem.columns});
    output.begin();
    prefetch_with_all_blocks<kThreads>(problem.prefetch, problem.prefetch_bytes, problem.tiles);
    if constexpr (kIsComputed<Input>) kernel.input_.template fill<kRoundBytes>(kernel.ring_, step_of(0));
    Sums<Tile> sums = {};
    kernel.multiply(sums);
    output.finish(sums);
  }

 private:
  struct Operands {
    Fragments<Element, Input, Tile::kWarpRows, false> rows;
    Fragments<Element, Weights, Tile::kWarpColumns, true> columns;

    void load(u32 stage, int part) {
      rows.load(stage, Mine::first_row(), part);
      columns.load(stage + kInputBytes, Mine::first_column(), part);
    }

    void multiply_into(Sums<Tile>& sums) {
      rows.round();
      columns.round();
#pragma unroll
      for (int down = 0; down < Tile::kWarpRows / 16; ++down) {
#pragma unroll
        for (int across = 0; across < Tile::kWarpColumns / 8; ++across) {
          const u32* halves = columns.blocks[across / 2] + across % 2 * 2;
          multiply_add<Element>(sums[down][across], rows.blocks[down], halves[0], halves[1]);
        }
      }
    }
  };

  MatrixKernel(const MatrixProblem& problem, const Input& input, const Weights& weights)
      : problem_(problem),
        input_(input),
        weights_(weights),
        ring_(shared_address(dynamic_shared()) + Mine::team() * kStageBytes) {}

  static u32 step_of(u32 round) { return round * Tile::kTeams + Mine::team(); }

  /// Commits a group for every stage, used or not, so that a wait can count groups.
  void fill_ring() const {
    // Constants do not depend on the kernel before, so they load while it still runs.
    constexpr bool kWeightsFirst = Weights::kIsPacked && kOverlapsPreviousKernel;
    const u32 filled = min(problem_.rounds, u32{Tile::kStages});
#pragma unroll 1
    for (u32 round = 0; kWeightsFirst && round < filled; ++round)
      weights_.copy(ring_ + round * kRoundBytes + kInputBytes, step_of(round));
    await_previous_kernel();
#pragma unroll 1
    for (u32 round = 0; round < Tile::kStages; ++round) {
      if (round < filled) {
        if (!kWeightsFirst) weights_.copy(ring_ + round * kRoundBytes + kInputBytes, step_of(round));
        if constexpr (!kIsComputed<Input>) input_.copy(ring_ + round * kRoundBytes, step_of(round));
      }
      commit_copies();
    }
  }

  /// Each quarter of a stage goes to registers while the one before it is multiplied.
  void multiply(Sums<Tile>& sums) const {
    Operands operands[2];
    u32 stage = ring_;
    await_copies<Tile::kStages - 1>();
    __syncthreads();
    operands[0].load(stage, 0);
#pragma unroll 1
    for (u32 round = 0; round < problem_.rounds; ++round) {
#pragma unroll
      for (int part = 0; part < 3; ++part) {
        operands[(part + 1) % 2].load(stage, part + 1);
        operands[part % 2].multiply_into(sums);
      }
      if (round + 1 < problem_.rounds) {
        // After the barrier the next stage is whole, and nobody reads this one any more.
        await_copies<Tile::kStages - 2>();
        __syncthreads();
        const u32 emptied = stage;
        stage = stage == ring_ + (Tile::kStages - 1) * kRoundBytes ? ring_ : stage + kRoundBytes;
        operands[0].load(stage, 0);
        if (round + Tile::kStages < problem_.rounds) {
          weights_.copy(emptied + kInputBytes, step_of(round + Tile::kStages));
          input_.copy(emptied, step_of(round + Tile::kStages));
        }
        commit_copies();
      }
      operands[1].multiply_into(sums);
    }
  }

  const MatrixProblem& problem_;
  Input input_;
  Weights weights_;
  u32 ring_;
};

}  // namespace ferrule::sm80
