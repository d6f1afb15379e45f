// Up to four matrix steps in one kernel, each of which takes the rows of another from registers.
//
//   head      a convolution or product whose whole row fits in registers.
//   shortcut  a product whose result is the middle's addend.
//   middle    a product of any width, taken in chunks of 128 bytes a row, and written only if it is needed.
//   tail      a narrow product, to whose sums each chunk adds.
//
// Only the middle must be there. It and the shortcut each hold their input in registers: one of them has the
// head's result or the first input, and the other the second input.
//
// Each group of four warps has 64 rows, and shares only the stages with the others, so that the epilogue of
// one runs beside the products of another. With `kSplits` over 1, a cluster shares a tile: every block
// computes the head, takes its part of the chunks, and sends its part of the tail's sums to their owner.
#pragma once

#include "member_clock.cuh"
#include "sm90_chained_constants.cuh"
#include "sm90_chained_operand.cuh"
#include "sm90_chained_ring.cuh"

namespace ferrule::sm90 {

template <class Chain>
class ChainedKernel {
  using Head = typename Chain::Head;
  using Shortcut = typename Chain::Shortcut;
  using Middle = typename Chain::Middle;
  using Tail = typename Chain::Tail;
  using Ring = ChainedRing<Chain>;
  using HeadHalo = Halo<typename Chain::Halo>;
  template <class Tile>
  using InputOf = RegisterOperand<128 / Tile::kDepth, (Tile::kAllDepth + 31) / 32 * 32>;
  using Chunk = RegisterOperand<128 / Middle::kColumns, Middle::kColumns>;
  using Constants = ChainedConstants<Chain, Ring::kChunks>;
  using Epilogues = ChainedEpilogues<Chain>;

  static constexpr bool kHasHead = Head::kColumns > 0;
  static constexpr bool kHasHalo = HeadHalo::kBytes > 0;
  static constexpr bool kHasShortcut = Shortcut::kColumns > 0;
  static constexpr bool kMiddleIsSecond = kSame<typename Chain::Second, Middle>;
  static constexpr bool kLoadsAddend = Middle::Epilogue::kHasAddend && !kHasShortcut;
  static constexpr bool kHasTail = Tail::kColumns > 0;
  static constexpr bool kJoinsSums = kHasTail && Chain::kSplits > 1;
  static constexpr int kWarps = 4 * Chain::kGroups;
  static constexpr int kChunks = Ring::kChunks;
  static constexpr int kMiddleMember = kHasHead + kHasShortcut;
  using Boxes = ChunkBoxes<Chain::kBoxes, kLoadsAddend, Chain::kStagesResult>;

 public:
  /// Shared memory: the tail's partial sums, the boxes, zeros, each product's constants, barriers, the halo,
  /// the ring.
  ChainedKernel(char* shared, const ChainedProblem& problem, const Epilogues& epilogues,
                const TensorMap& result, const TensorMap& addend)
      // The shuffle tells the compiler that the whole warp agrees.
      : warp_(__shfl_sync(~0U, threadIdx.x / 32, 0)),
        shared_(shared),
        problem_(problem),
        epilogues_(epilogues),
        result_(result),
        boxes_(shared + landing_bytes(), barriers()[3], warp_, result, addend),
        halo_(shared_address(shared) + kHaloAt, shared_address(shared) + kZerosAt, barriers()[1]),
        ring_(shared + kHaloAt + HeadHalo::kBytes, barriers()[3 + kWarps * Chain::kBoxes], problem) {}

  void run(const ChainedInput& first, const ChainedInput& second) {
    if (warp_ == kWarps) {
      ring_.set_up(threadIdx.x % 32);
      if (kHasHalo && threadIdx.x % 32 == 0) halo_.set_up(kWarps);
      if (threadIdx.x % 32 == 0) prefetch(first.map);
      if (kHasShortcut && threadIdx.x % 32 == 0) prefetch(second.map);
    } else if (warp_ < kWarps) {
      boxes_.set_up();
      if (kHasHalo && warp_ == 0) reinterpret_cast<u32*>(shared_ + kZerosAt)[threadIdx.x] = 0;
      if constexpr (kJoinsSums) tail_output().set_up();
    }
    if constexpr (kJoinsSums) publish_barriers_to_cluster();
    fence_async_proxy();
    __syncthreads();
    if constexpr (kJoinsSums) cluster_arrive();
    start_next_kernel();

    if (warp_ >= kWarps) {
      if constexpr (Chain::kGroups > 1) shrink_registers_to<Chain::kProducerRegisters>();
      if (warp_ == kWarps && elect_one()) ring_.produce(first, second, halo_);
    } else {
      if constexpr (Chain::kGroups > 1) grow_registers_to<Chain::kConsumerRegisters>();
      if (warp_ == 0) prefetch_share_to_l2(problem_.prefetch, problem_.prefetch_bytes);
      consume();
    }
  }

 private:
  static constexpr int landing_bytes() {
    if constexpr (kJoinsSums) return DirectOutput<Tail, typename Tail::Epilogue>::kSharedBytes;
    return 0;
  }

  static constexpr int kZerosAt = landing_bytes() + kWarps * Chain::kBoxes * kWarpBoxBytes;
  static constexpr int kConstantsAt = kZerosAt + (kHasHalo ? 128 : 0);
  static constexpr int kBarriersAt = kConstantsAt + Constants::kBytes;
  static constexpr int kHaloAt = (kBarriersAt + Chain::kBarrierBytes + 1023) / 1024 * 1024;

  Barrier barriers() const { return {shared_address(shared_) + kBarriersAt}; }

  Constants constants() const { return Constants(shared_ + kConstantsAt); }

  template <class Epilogue>
  auto rows_for(const Epilogue& epilogue, int row) const {
    using Rows = Choose<kSame<Epilogue, NoProduct::Epilogue>, NoProduct::Rows, OwnRows<Epilogue>>;
    return Rows{epilogue, row + warp_ * 16, problem_.rows, Ring::first_chunk() == 0};
  }

  auto tail_output() const {
    return DirectOutput<Tail, typename Tail::Epilogue>(shared_, barriers(), warp_, problem_.rows,
                                                       Tail::kAllColumns, result_, result_, epilogues_.tail);
  }

  /// Of this warp, in the middle's result. Turns count this block's chunks over all its tiles.
  Corner corner_of(u32 turn) const {
    return {ring_.row_of(turn / kChunks) + warp_ * 16,
            static_cast<int>(Ring::first_chunk() + turn % kChunks) * Middle::kColumns};
  }

  void consume() {
    constants().fetch(epilogues_, Ring::first_chunk());
    if constexpr (kJoinsSums) cluster_wait();
    await_previous_kernel();

    MemberClock clock(threadIdx.x == 0 ? problem_.ticks : nullptr);
    boxes_.start([&](u32 turn) { return corner_of(turn); });
    __syncwarp();
    for (int round = 0, row = ring_.row_of(0); row >= 0; row = ring_.row_of(++round)) {
      InputOf<Shortcut> shortcut_input;
      InputOf<Middle> middle_input;
      if constexpr (kMiddleIsSecond) {
        take_inputs(shortcut_input, middle_input, row, round, clock);
      } else {
        take_inputs(middle_input, shortcut_input, row, round, clock);
      }
      compute_chunks(shortcut_input, middle_input, row, round * kChunks, clock);
    }
    boxes_.drain();
  }

  template <class First, class Second>
  void take_inputs(First& first, Second& second, int row, int round, MemberClock& clock) {
    if constexpr (kHasHead) {
      prefetch_addend(row);
      __syncwarp();
      compute_head(first, row, round);
      clock.lap(0);
    } else {
      load_input(first);
    }
    if constexpr (kHasShortcut) load_input(second);
  }

  /// Keeps memory busy while the head computes.
  void prefetch_addend(int row) const {
    if (!kLoadsAddend || !problem_.prefetches_addend || !elect_one()) return;
#pragma unroll 1
    for (int chunk = Chain::kBoxes - 1; chunk < kChunks; ++chunk)
      boxes_.prefetch_addend({row + warp_ * 16, (Ring::first_chunk() + chunk) * Middle::kColumns});
  }

  template <class Input>
  void load_input(Input& input) {
#pragma unroll
    for (int step = 0; step < Input::kBoxes; ++step) {
      const int stage = ring_.take();
      input.read(step, ring_.bytes(stage) + warp_ * kWarpBoxBytes);
      __syncwarp();
      ring_.release(stage);
    }
  }

  template <class Input>
  void compute_head(Input& results, int row, int round) {
    const auto own_rows = rows_for(epilogues_.head, row);
    // Sums that start undefined would hold their registers all the time.
    typename Head::Sum sums[1][Head::kColumns / 2] = {};
    pin(sums[0]);
    int stage = -1;
    const auto multiply_step = [&](auto input_of) {
      const int previous = stage;
      stage = ring_.take();
      const u64 weights = describe_tile(ring_.address(stage) + Ring::kHeadAt);
      wgmma_fence();
#pragma unroll
      for (int part = 0; part < Head::kParts; ++part)
        Head::multiply(sums[0], input_of(part), weights + part * 2, true);
      wgmma_commit();
      wgmma_wait<1>();
      if (previous >= 0) ring_.release(previous);
    };
    if constexpr (kHasHalo) {
      const u32 taps = halo_.take(row, warp_, round);
#pragma unroll
      for (int step = 0; step < HeadHalo::kSteps; ++step) {
        u32 words[Head::kParts][4];
        halo_.read(words, step, taps, warp_);
        multiply_step([&](int part) { return words[part]; });
      }
    } else {
#pragma unroll 1
      for (int step = 0; step < problem_.input_steps; ++step)
        multiply_step([&](int part) {
          return describe_tile(ring_.address(stage) + warp_ / 4 * 4 * kWarpBoxBytes) + part * 2;
        });
    }
    wgmma_wait<0>();
    pin(sums[0]);
    ring_.release(stage);
    if constexpr (kHasHalo) halo_.release();
    finish_into<Head>(results, sums, epilogues_.head, constants().head(), own_rows, {row + warp_ * 16, 0},
                      problem_.rows);
  }

  /// Multiplies a chunk from the next stage, and gives that stage. Meanwhile the tail finishes with `held`.
  template <class Tile>
  int multiply_chunk(typename Tile::Sum (&sums)[Tile::kColumns / 2], InputOf<Tile>& input, int held) {
    const int stage = ring_.take();
    input.template multiply<Tile>(sums, ring_.address(stage), false);
    if constexpr (kHasTail) {
      wgmma_wait<1>();
      if (held >= 0) ring_.release(held);
    }
    wgmma_wait<0>();
    pin(sums);
    input.keep_alive(stage == problem_.stages);
    return stage;
  }

  void compute_chunks(InputOf<Shortcut>& shortcut_input, InputOf<Middle>& middle_input, int row,
                      u32 first_turn, MemberClock& clock) {
    const auto shortcut_rows = rows_for(epilogues_.shortcut, row);
    const auto middle_rows = rows_for(epilogues_.middle, row);
    typename Choose<kHasTail, Tail, Middle>::Sum totals[1][kHasTail ? Tail::kColumns / 2 : 1] = {};
    if constexpr (kHasTail) pin(totals[0]);
    int stage = -1;
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Corner corner{row + warp_ * 16, (Ring::first_chunk() + chunk) * Middle::kColumns};
      Chunk results;
      if constexpr (kHasShortcut) {
        typename Shortcut::Sum sums[1][Shortcut::kColumns / 2];
        ring_.release(multiply_chunk<Shortcut>(sums[0], shortcut_input, stage));
        finish_into<Shortcut>(results, sums, epilogues_.shortcut, constants().shortcut(chunk), shortcut_rows,
                              corner, problem_.rows);
        clock.lap(kMiddleMember - 1);
      }
      typename Middle::Sum sums[1][Middle::kColumns / 2];
      stage = multiply_chunk<Middle>(sums[0], middle_input, kHasShortcut ? -1 : stage);
      if constexpr (!kHasTail || Ring::kTailIsApart) ring_.release(stage);
      // The tail's products are waited for together with others, so it pays for every second wait.
      if constexpr (kHasTail) clock.lap(kMiddleMember + chunk % 2);

      boxes_.take_addend(results, first_turn + chunk);
      finish_into<Middle>(results, sums, epilogues_.middle, constants().middle(chunk), middle_rows, corner,
                          problem_.rows);
      boxes_.put_result(results, first_turn + chunk);
      clock.lap(kMiddleMember);
      if constexpr (Ring::kTailIsApart) stage = ring_.take();
      if constexpr (kHasTail)
        results.template multiply<Tail>(totals[0], ring_.address(stage) + Ring::kTailAt, true);
      boxes_.pass(first_turn + chunk, corner, [&](u32 turn) { return corner_of(turn); });
      __syncwarp();
    }
    if constexpr (kHasTail) {
      wgmma_wait<0>();
      pin(totals[0]);
      ring_.release(stage);
      finish_tail(totals, row);
      clock.lap(kMiddleMember + 1);
    }
  }

  template <class Sums>
  void finish_tail(const Sums& sums, int row) const {
    auto output = tail_output();
    Corner corner{row, 0};
    // Knowing the column, the compiler splits the first span's stores into words.
    compute_now(corner.column);
    output.begin(corner, true);
    output.finish(corner, sums, constants().tail(), rows_for(epilogues_.tail, row).both);
  }

  int warp_;
  char* shared_;
  const ChainedProblem& problem_;
  const Epilogues& epilogues_;
  const TensorMap& result_;
  Boxes boxes_;
  HeadHalo halo_;
  Ring ring_;
};

}  // namespace ferrule::sm90
