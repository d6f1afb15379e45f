// Hopper's matrix kernel: convolutions and products with constant weights, on wgmma, fed by the copy engine.
//
// One producer warp fills a ring of stages, each 128 bytes of depth for a tile's rows and columns. Each group
// of four consumer warps multiplies `kBlocks` blocks of 64 rows. A block of threads strides over the tiles.
// With `kSplits` over 1, a cluster shares one tile's depth instead. With `kPingPong`, two groups take whole
// tiles in turn, so that the epilogue of one runs beside the products of the other.
// With `kSharers` of 2, a cluster takes two tiles of the same columns, and each block loads half their
// weights for both. With `kTradesRegisters`, the producer has a whole group, which gives up its registers.
#pragma once

#include "sm90.cuh"
#include "sm90_output.cuh"
#include "sm90_problem.cuh"

namespace ferrule::sm90 {

template <class Tile, class Epilogue, class Blocks = WholeGrid, class Shortcut = NoShortcut<Tile>>
class MatrixKernel {
  static constexpr int kTeams = Tile::kPingPong ? Tile::kGroups : 1;
  static constexpr int kRows = 64 * Tile::kGroups * Tile::kBlocks / kTeams;
  static constexpr int kColumns = Tile::kColumns;
  static constexpr int kSharers = Tile::kSharers;
  static constexpr bool kHasCluster = Tile::kSplits * kSharers > 1;
  static constexpr int kWarps = 4 * Tile::kGroups;
  /// After a trade. Three groups start with 168 registers each, and four with 128.
  static constexpr bool kHasBusyProducer = (kSharers > 1 && Tile::kTakesWindows) || Shortcut::kExists;
  static constexpr int kProducerRegisters = Tile::kGroups > 2 ? 32 : kHasBusyProducer ? 40 : 24;
  static constexpr int kConsumerRegisters =
      ((Tile::kGroups > 2 ? 512 : 504) - kProducerRegisters) / Tile::kGroups;
  static constexpr int kInputBytes = kRows * 128;
  static constexpr int kStageBytes = kInputBytes + kColumns * 128;
  /// Whether the shortcut has sums of its own, which the epilogue turns into results and holds.
  static constexpr bool kHolds = !kSame<typename Shortcut::OutputTile, Tile>;
  using Output = OutputFor<typename Shortcut::OutputTile, Epilogue>;
  using PerColumn = typename Epilogue::PerColumn;
  using Mine = Octets<Tile>;
  using Sum = typename Tile::Sum;
  /// A group that has to wait for its turn can spare the time, and seldom the registers.
  static constexpr bool kSharesColumnsEarly =
      Tile::kPingPong &&
      !(kHasLateRows<Epilogue> && Tile::kTradesRegisters && Tile::kBlocks * kColumns <= 256);
  using Shares = Vector<float, 2>[Mine::kPerSpan];
  using Rows = typename Epilogue::PerRow[Mine::kPerSpan];

  struct Ring {
    int stages;
    int stage = 0;
    int parity = 0;

    void advance() {
      if (++stage < stages) return;
      stage = 0;
      parity ^= 1;
    }

    void skip(int steps) {
      const u32 laps = static_cast<u32>(stage + steps) / stages;
      stage += steps - laps * stages;
      parity ^= laps % 2;
    }
  };

 public:
  /// Shared memory: the output's own, the ring, each warp's per-column operands, barriers.
  MatrixKernel(char* shared, const MatrixProblem& problem, Blocks blocks = {}, Shortcut shortcut = {})
      : shared_(shared),
        problem_(problem),
        blocks_(blocks),
        shortcut_(shortcut),
        ring_(shared_address(shared) + Output::kSharedBytes),
        column_operands_(
            reinterpret_cast<PerColumn*>(shared + Output::kSharedBytes + problem.stages * kStageBytes)),
        full_{shared_address(column_operands_ + kWarps * kColumns / 8)},
        empty_(full_[problem.stages]),
        column_tiles_((problem.columns + kColumns - 1) / kColumns),
        tiles_((problem.rows + kRows * kSharers - 1) / (kRows * kSharers) * column_tiles_) {
    const int rank = Tile::kSplits > 1 ? blockIdx.y : 0;
    const int depth_steps = shortcut.depth_steps + problem.depth_steps;
    first_step_ = depth_steps * rank / Tile::kSplits;
    steps_ = depth_steps * (rank + 1) / Tile::kSplits - first_step_;
  }

  void run(const TensorMap& input, const Window& window, const TensorMap& result, const TensorMap& addend,
           const Epilogue& epilogue) {
    // The shuffle tells the compiler that the whole warp agrees.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    __builtin_assume(warp >= 0 && warp <= kWarps + (Tile::kTradesRegisters ? 3 : 0));
    const int lane = threadIdx.x % 32;
    Output output(shared_, empty_[problem_.stages], warp, problem_.rows, problem_.columns, result, addend,
                  epilogue);
    if (warp == kWarps) {
      if (lane < problem_.stages) {
        full_[lane].initialize(1);
        empty_[lane].initialize(kWarps / kTeams * kSharers);
      }
      if (lane == 0) prefetch(input);
      if constexpr (Shortcut::kExists) {
        if (lane == 0) prefetch(shortcut_.input);
      }
    } else if (warp < kWarps) {
      output.set_up();
    }
    if constexpr (kHasCluster) publish_barriers_to_cluster();
    fence_async_proxy();
    __syncthreads();
    if constexpr (kHasCluster) cluster_arrive();
    start_next_kernel();
    if constexpr (kSharers > 1) cluster_wait();

    if (warp >= kWarps) {
      if constexpr (Tile::kTradesRegisters) shrink_registers_to<kProducerRegisters>();
      if (warp == kWarps && elect_one()) produce(input, window);
    } else {
      if constexpr (Tile::kTradesRegisters) grow_registers_to<kConsumerRegisters>();
      if (warp == 0) prefetch_share_to_l2(problem_.prefetch, problem_.prefetch_bytes);
      consume(output, epilogue, warp, lane);
    }
    // The other block still lets go of stages here.
    if constexpr (kSharers > 1) cluster_sync();
#ifdef FERRULE_MEMBER
    __syncwarp();
    __syncthreads();
    if (threadIdx.x < 2 * problem_.stages + kWarps * Tile::kStagings) full_[threadIdx.x].invalidate();
#endif
  }

 private:
  static int sharer() { return kSharers > 1 ? blockIdx.y : 0; }

  void release(int stage, int lane) const {
    if (lane >= kSharers) return;
    if constexpr (kSharers > 1) {
      empty_[stage].arrive_in_block(lane);
    } else {
      empty_[stage].arrive();
    }
  }

  Corner corner_of(int tile) const {
    const u32 number = problem_.reversed ? tiles_ - 1 - tile : tile;
    const u32 row_tile = number / column_tiles_;
    return {static_cast<int>((row_tile * kSharers + sharer()) * kRows),
            static_cast<int>((number - row_tile * column_tiles_) * kColumns)};
  }

  /// `step` counts from this block's first.
  void load_weights(int stage, int step, int column) const {
    const int padded_columns = (problem_.columns + 31) / 32 * 32;
    const int bytes = min(kColumns, padded_columns - column) * 128;
    full_[stage].arrive_and_expect(kInputBytes + bytes);
    const char* weights = problem_.weights;
    step += first_step_ - shortcut_.depth_steps;
    if constexpr (Shortcut::kExists) {
      if (step < 0) weights = shortcut_.weights;
      if (step < 0) step += shortcut_.depth_steps;
    }
    const int share = bytes / kSharers;
    load_bytes<kSharers>(ring_ + stage * kStageBytes + kInputBytes + sharer() * share,
                         weights + (i64{step} * padded_columns + column) * 128 + sharer() * share, share,
                         full_[stage]);
  }

  /// Fills a stage for each of this block's steps from `begin` to `end`, with the input's depth from `first`.
  void load_steps(const TensorMap& input, const Window& window, int first, int begin, int end, Corner corner,
                  int preloaded, Ring& ring) const {
    const bool is_matrix = !Tile::kTakesWindows || window.filter_width == 0;
    const int first_tap = Tile::kTakesWindows ? first / window.steps_per_tap : 0;
    const u32 line = static_cast<u32>(corner.row) / window.output_width;
    u32 image = line / window.output_height;
    int x = (corner.row - line * window.output_width) * window.stride_x - window.pad_x;
    int y = (line - image * window.output_height) * window.stride_y - window.pad_y;
    int slice = first - first_tap * window.steps_per_tap;
    int tap_y = is_matrix ? 0 : first_tap / window.filter_width;
    int tap_x = first_tap - tap_y * window.filter_width;
    if constexpr (Tile::kTakesWindows) compute_now(x, y, image, slice, tap_x, tap_y);
    if (preloaded > 0) await_previous_kernel();
#pragma unroll 1
    for (int step = begin; step < end; ++step, ring.advance()) {
      if (step >= preloaded) {
        empty_[ring.stage].wait(ring.parity ^ 1);
        load_weights(ring.stage, step, corner.column);
      }
      const u32 to = ring_ + ring.stage * kStageBytes;
      if (is_matrix) {
        load_tile(to, input, slice * Tile::kDepth, corner.row, full_[ring.stage]);
      } else {
        load_im2col(to, input, slice * Tile::kDepth, x, y, image, tap_x * window.dilation_x,
                    tap_y * window.dilation_y, full_[ring.stage]);
      }
      if (++slice < window.steps_per_tap || !Tile::kTakesWindows) continue;
      slice = 0;
      if (++tap_x < window.filter_width) continue;
      tap_x = 0;
      ++tap_y;
    }
  }

  void produce(const TensorMap& input, const Window& window) const {
    // Weights do not depend on the kernel before, so the ring's first lap of them loads while it still runs.
    int preloaded = min(steps_, problem_.stages);
#pragma unroll 1
    for (int step = 0; step < preloaded; ++step) load_weights(step, step, corner_of(blocks_.index()).column);

    Ring ring{problem_.stages};
    for (int tile = blocks_.index(); tile < tiles_; tile += blocks_.count(), preloaded = 0) {
      const Corner corner = corner_of(tile);
      if constexpr (!Shortcut::kExists) {
        load_steps(input, window, first_step_, 0, steps_, corner, preloaded, ring);
      } else {
        const int ahead = shortcut_.depth_steps - first_step_;
        if (ahead > 0) {
          load_steps(shortcut_.input, shortcut_.window, first_step_, 0, min(ahead, steps_), corner, preloaded,
                     ring);
        }
        if (ahead >= steps_) continue;
        load_steps(input, window, Tile::kSplits > 1 ? max(-ahead, 0) : 0, max(ahead, 0), steps_, corner,
                   preloaded, ring);
      }
    }
  }

  template <class Work>
  void multiply(Sum (&sums)[Tile::kBlocks][kColumns / 2], int steps, Ring& ring, int warp, int lane,
                bool hands_over, Work during_last_step) const {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, previous = ring.stage, ring.advance()) {
      const u32 stage = ring_ + ring.stage * kStageBytes;
      const u64 input = describe_tile(stage + Octets<Tile>::first_row(warp / 4 * 4, 0) * 128);
      const u64 weights = describe_tile(stage + kInputBytes);
      full_[ring.stage].wait(ring.parity);
      wgmma_fence();
      // Descriptors count in 16 bytes, and one instruction takes 32 bytes of depth.
#pragma unroll
      for (int part = 0; part < Tile::kParts; ++part) {
#pragma unroll
        for (int block = 0; block < Tile::kBlocks; ++block) {
          Tile::multiply(sums[block], input + block * 512 + part * 2, weights + part * 2,
                         part > 0 || step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous, lane);
    }
    if (hands_over) pass_turn(1 - warp / 4);
    during_last_step();
    wgmma_wait<0>();
#pragma unroll
    for (auto& block : sums) pin(block);
    release(previous, lane);
  }

  int row_of(Corner corner, int warp, int i) const {
    return min(corner.row + Mine::row(warp, i), problem_.rows - 1);
  }

  /// The tile of a row's first columns makes its stores.
  void load_rows(Rows& rows, const Shares& shares, const Epilogue& epilogue, Corner corner, int warp) const {
#pragma unroll
    for (int i = 0; i < Mine::kPerSpan; ++i) rows[i] = epilogue.load_row(row_of(corner, warp, i), shares[i]);
    if (corner.column != 0 || threadIdx.x % 4 != 0) return;
#pragma unroll
    for (int i = 0; i < Mine::kPerSpan; ++i) {
      const int row = corner.row + Mine::row(warp, i);
      if (row < problem_.rows) epilogue.store_row(row, rows[i]);
    }
  }

  void consume(Output& output, const Epilogue& epilogue, int warp, int lane) const {
    PerColumn* operands = column_operands_ + warp * kColumns / 8;
    Ring ring{problem_.stages};
    const int team = Tile::kPingPong ? warp / 4 : 0;
    const int first_tile = blocks_.index() + team * blocks_.count();
    const int stride = kTeams * blocks_.count();
    for (int tile = first_tile; tile < tiles_; tile += stride) {
      Corner corner = corner_of(tile);
      // Each lane fetches the constants of eight columns now, and shares them after the main loop.
      PerColumn fetched = {};
      if (lane < kColumns / 8 && corner.column + lane * 8 < problem_.columns)
        fetched = epilogue.load_columns(corner.column / 8 + lane);
      if (kSharesColumnsEarly && lane < kColumns / 8) operands[lane] = fetched;
      compute_now(corner.row, corner.column);
      const bool is_first = tile == first_tile;
      if (is_first) {
        if constexpr (Tile::kSplits > 1) cluster_wait();
        await_previous_kernel();
      }
      output.begin(corner, is_first);
      // All loads are under way before the first is waited for.
      Shares shares;
#pragma unroll
      for (int i = 0; i < Mine::kPerSpan; ++i) shares[i] = epilogue.load_share(row_of(corner, warp, i));
      Rows rows;
      if constexpr (!kHasLateRows<Epilogue>) load_rows(rows, shares, epilogue, corner, warp);
      __syncwarp();

      Sum sums[Tile::kBlocks][kColumns / 2];
      if (Tile::kPingPong && tile != blocks_.index()) {
        ring.skip(steps_);
        await_turn(team);
      }
      const bool hands_over = Tile::kPingPong && tile + blocks_.count() < tiles_;
      multiply(sums, kHolds ? shortcut_.depth_steps : steps_, ring, warp, lane, hands_over && !kHolds, [&] {
        if constexpr (kHasLateRows<Epilogue>) {
          load_rows(rows, shares, epilogue, corner, warp);
          __syncwarp();
        }
      });

      if (!kSharesColumnsEarly && lane < kColumns / 8) operands[lane] = fetched;
      if (tile + stride < tiles_) output.anticipate([&] { return corner_of(tile + stride); });
      __syncwarp();
      if constexpr (kHolds) {
        const auto held = epilogue.hold(corner, warp, sums, operands, rows);
        multiply(sums, problem_.depth_steps, ring, warp, lane, hands_over, [] {});
        output.finish(corner, held.beside(sums).pairs, operands, rows);
      } else {
        output.finish(corner, sums, operands, rows);
      }
      if constexpr (Tile::kSplits > 1) break;
    }
    output.drain();
  }

  char* shared_;
  const MatrixProblem& problem_;
  Blocks blocks_;
  Shortcut shortcut_;
  u32 ring_;
  PerColumn* column_operands_;
  Barrier full_;
  Barrier empty_;
  int column_tiles_;
  int tiles_;
  int first_step_;
  int steps_;
};

}  // namespace ferrule::sm90
