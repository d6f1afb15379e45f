// A convolution and the small-window step behind it, patch by patch. The convolution's results, and its input
// if a map makes that, exist only in shared memory.
//
// The product is transposed: a block keeps the weights of up to 64 channels in registers, 16 for each of four
// warps, and the pixels are the columns. So the tensor cores read each window where it lies in the patch.
#pragma once

#include "member_clock.cuh"
#include "patch_parts.cuh"
#include "sm80_operands.cuh"

namespace ferrule::patch {

struct Axis {
  sm80::Divisor tiles;
  u32 outputs;
  /// Of the convolution.
  u32 inputs;
  u32 pad;
};

struct Problem {
  const char* weights;
  /// Of a depthwise step: [tap][channel].
  const char* filter;
  Axis x;
  Axis y;
  u32 patches;
  /// For each slice of the channels.
  u32 blocks;
  int reversed;
  const char* prefetch;
  u32 prefetch_bytes;
  u64* ticks;
};

template <class Patch, class Product, class Source, class Epilogue, class Window>
class Kernel {
  using Result = typename Patch::Result;
  static constexpr int kThreads = Patch::kGroups * 128;

 public:
  static void run(const Problem& problem, const Source& source, const Epilogue& epilogue,
                  const Window& window) {
    __builtin_assume(threadIdx.x < kThreads);
    start_next_kernel();
    const Kernel kernel(problem);
    kernel.copy_weights();
    kernel.copy_filter();
    const auto columns =
        epilogue.load_columns(min(kernel.first_channel_ + own_channel(), Patch::kAllChannels - 2U) / 2);
    await_previous_kernel();

    MemberClock clock(threadIdx.x == 0 ? problem.ticks : nullptr);
    u32 patch = blockIdx.x / Patch::kSlices;
    kernel.fill(source, kernel.corner_of(patch));
    sm80::prefetch_with_all_blocks<kThreads>(problem.prefetch, problem.prefetch_bytes,
                                             problem.blocks * Patch::kSlices);
    clock.lap(0);
    sm80::commit_copies();
    sm80::await_copies<0>();
    __syncthreads();
    u32 weights[Patch::kParts][4];
    kernel.load_weights(weights);
    __syncthreads();
#pragma unroll 1
    for (;;) {
      kernel.convolve(weights, epilogue, columns);
      __syncthreads();
      clock.lap(Patch::kConvolutionMember);
      const u32 next = patch + problem.blocks;
      if (next < problem.patches) kernel.fill(source, kernel.corner_of(next));
      clock.lap(0);
      kernel.slide(window, kernel.corner_of(patch));
      clock.lap(Patch::kLastMember);
      if (next >= problem.patches) return;
      patch = next;
      __syncthreads();
    }
  }

 private:
  /// A patch's first output, and the first of the convolution's results that it holds.
  struct Corner {
    u32 image;
    u32 x;
    u32 y;
    u32 result_x;
    u32 result_y;
  };

  explicit Kernel(const Problem& problem)
      : problem_(problem),
        first_channel_(blockIdx.x % Patch::kSlices * Patch::kChannels),
        shared_(sm80::shared_address(sm80::dynamic_shared())) {}

  /// A thread has the sums of this channel and the next. Where a slice leaves warps idle, they are not those
  /// of the same scheduler everywhere.
  static u32 own_channel() {
    const u32 turned = Patch::kChannels > 48 ? 0 : (blockIdx.x * 0x9E3779B1 >> 30) + threadIdx.x / 128 * 2;
    return (threadIdx.x + turned * 32) % 128 / 4 * 2;
  }

  /// Keeps what follows from it inside the loop over patches. Hoisted, it would take too many registers.
  static u32 fresh_thread() {
    u32 thread = threadIdx.x;
    asm volatile("" : "+r"(thread));
    __builtin_assume(thread < kThreads);
    return thread;
  }

  Corner corner_of(u32 patch) const {
    u32 rest = problem_.reversed ? problem_.patches - 1 - patch : patch;
    const u32 x = problem_.x.tiles.take_remainder(rest) * Patch::kWidth;
    const u32 y = problem_.y.tiles.take_remainder(rest) * Patch::kHeight;
    return {rest, x, y, max(x * Patch::kWindowStrideX, u32{Patch::kWindowPadX}) - Patch::kWindowPadX,
            max(y * Patch::kWindowStrideY, u32{Patch::kWindowPadY}) - Patch::kWindowPadY};
  }

  /// Where a chunk of the weights' depth waits on its way to registers, in the place of the results.
  u32 staged_weights(u32 row, u32 chunk) const {
    return shared_ + Patch::kResultsAt + chunk / 8 * 64 * 128 +
           sm80::stage_offset<false>(row, chunk % 8 * 16);
  }

  /// A warp's even channels come before its odd ones. Copies that scatter a line would each ask the L2 cache.
  void copy_weights() const {
    constexpr u32 kChunks = Patch::kParts * 2;
    constexpr u32 kChunksPerTap = Patch::kTapChunks;
    constexpr u32 kPackedLines = (Patch::kAllChannels + 31) / 32 * 32;
#pragma unroll 4
    for (u32 item = threadIdx.x; item < Patch::kChannels * kChunks; item += kThreads) {
      const u32 chunk = item % kChunks;
      // Blocks begin at different channels, so that they do not queue for the same lines.
      const u32 channel = (item / kChunks + blockIdx.x * 8) % Patch::kChannels;
      const u32 line = sm80::packed_line(min(first_channel_ + channel, Patch::kAllChannels - 1U));
      const u32 step = chunk / kChunksPerTap * ((kChunksPerTap + 7) / 8) + chunk % kChunksPerTap / 8;
      sm80::copy_async<16>(staged_weights(channel / 16 * 16 + channel % 2 * 8 + channel % 16 / 2, chunk),
                           problem_.weights + step * kPackedLines * 128 +
                               sm80::stage_offset<false>(line, chunk % kChunksPerTap % 8 * 16),
                           true);
    }
  }

  void load_weights(u32 (&weights)[Patch::kParts][4]) const {
    const u32 row = own_channel() / 16 * 16 + threadIdx.x % 16;
#pragma unroll
    for (int part = 0; part < Patch::kParts; ++part) {
      const u32 chunk = threadIdx.x % 32 < 16 ? chunk_of_part<Patch>(part, 0) : chunk_of_part<Patch>(part, 1);
      sm80::load_matrices<false>(weights[part], staged_weights(row, chunk));
    }
  }

  void copy_filter() const {
    constexpr u32 kOctets = Patch::kChannels / 8;
    for (int item = threadIdx.x; item < Patch::kFilterTaps * static_cast<int>(kOctets); item += kThreads) {
      const u32 channel = min(first_channel_ + item % kOctets * 8, Patch::kAllChannels - 8U);
      sm80::copy_async<16>(shared_ + Patch::kFilterAt + item * 16,
                           problem_.filter + (item / kOctets * Patch::kAllChannels + channel) * 2, true);
    }
  }

  /// Brings in the convolution's input, with zeros for its padding.
  void fill(const Source& source, const Corner& corner) const {
    constexpr u32 kRowChunks = Patch::kPitch * Patch::kStrideX * Patch::kPixelChunks;
    constexpr u32 kItems = Patch::kInputRows * kRowChunks;
    constexpr int kAtOnce = Patch::kFilledAtOnce;
    const u32 left = corner.result_x * Patch::kStrideX - problem_.x.pad;
    const u32 top = corner.result_y * Patch::kStrideY - problem_.y.pad;
    const u32 thread = fresh_thread();
#pragma unroll 1
    for (u32 first = 0; first < kItems; first += kAtOnce * kThreads) {
      // All loads of a trip are under way before its first store.
      Vector<u32, 4> chunks[kAtOnce];
      u32 places[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 item = min(first + i * kThreads + thread, kItems - 1);
        const u32 x = left + item % kRowChunks / Patch::kPixelChunks;
        const u32 y = top + item / kRowChunks;
        const u32 chunk = item % Patch::kPixelChunks;
        const bool inside = x < problem_.x.inputs && y < problem_.y.inputs && chunk < Patch::kDataChunks;
        // Generated code is simplified for indices in range, and gets no others.
        const auto found =
            source.chunk_at(corner.image, min(y, problem_.y.inputs - 1), min(x, problem_.x.inputs - 1),
                            min(chunk, Patch::kDataChunks - 1U));
        places[i] = place_of<Patch>(item / kRowChunks, item % kRowChunks);
#pragma unroll
        for (int word = 0; word < 4; ++word) chunks[i].words[word] = inside ? found.words[word] : 0;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads + thread < kItems)
          store_vector(reinterpret_cast<u32*>(sm80::dynamic_shared() + places[i]), 0, chunks[i]);
      }
    }
    Product::publish_input();
  }

  /// The patch's pixels count on from row to row. Those between two rows get sums that nobody reads.
  void convolve(const u32 (&weights)[Patch::kParts][4], const Epilogue& epilogue,
                const typename Epilogue::Columns& columns) const {
    using Pair = Choose<sizeof(Result) == 2, u32, u16>;
#pragma unroll 1
    for (int turn = 0; turn < Patch::kTurns; ++turn) {
      const u32 first = (turn * Patch::kGroups + threadIdx.x / 128) * Patch::kRun;
      Sum<Patch> sums[Patch::kRun / 2];
      Product::multiply(sums, weights, shared_ + first * 16);
      if (Patch::kChannels < 64 && own_channel() >= Patch::kChannels) continue;
      Result* to = results() + (first + threadIdx.x % 4 * 2) * Patch::kResultPitch + own_channel();
#pragma unroll
      for (int block = 0; block < Patch::kRun / 8; ++block) {
        const Sum<Patch>* four = sums + block * 4;
        const Vector<Result, 4> values = epilogue.finish({four[0], four[2], four[1], four[3]}, columns);
#pragma unroll
        for (int pixel = 0; pixel < 2; ++pixel) {
          *reinterpret_cast<Pair*>(to + (block * 8 + pixel) * Patch::kResultPitch) =
              static_cast<Pair>(sizeof(Result) == 2 ? values.words[pixel] : values.words[0] >> pixel * 16);
        }
      }
    }
  }

  /// A thread takes eight channels of `kPixels` neighbouring outputs.
  void slide(const Window& window, const Corner& corner) const {
    constexpr u32 kOctets = Patch::kChannels / 8;
    constexpr u32 kAcross = Patch::kWidth / Patch::kPixels;
    // The window's code counts from the corner of the image, and from its first channel.
    const Result* origin =
        results() -
        ((i64{corner.result_y} * Patch::kPitch + corner.result_x) * Patch::kResultPitch + first_channel_);
    const Result* filter =
        reinterpret_cast<Result*>(sm80::dynamic_shared() + Patch::kFilterAt) - first_channel_;
#pragma unroll 1
    for (u32 item = fresh_thread(); item < Patch::kHeight * kAcross * kOctets; item += kThreads) {
      const u32 octet = first_channel_ / 8 + item % kOctets;
      const u32 across = corner.x / Patch::kPixels + item / kOctets % kAcross;
      const u32 y = corner.y + item / kOctets / kAcross;
      if (octet < Patch::kAllChannels / 8 && across * Patch::kPixels < problem_.x.outputs &&
          y < problem_.y.outputs)
        window.run(corner.image, y, across, octet, origin, filter);
    }
  }

  static Result* results() { return reinterpret_cast<Result*>(sm80::dynamic_shared() + Patch::kResultsAt); }

  const Problem& problem_;
  u32 first_channel_;
  u32 shared_;
};

}  // namespace ferrule::patch
