// A chain: small members in one block or one cluster, with a barrier between those that depend on each other.
// A barrier is all that it waits on, and the hardware runs a cluster's blocks together.
#pragma once

#include "member.cuh"

namespace ferrule::member {

/// The chain itself waits before its first plain member.
inline void await_inputs(const Seat& own) {
  if (!own.is_plain) await_previous_kernel();
  if (own.is_asynchronous) fence_copy_engine();
}

/// The chain fetches all constants as it starts.
inline void prefetch_own_share(const Seat& /*own*/, const void* /*data*/, int /*bytes*/) {}

template <int kBlocks, int kThreads>
class Chain {
 public:
  explicit Chain(u64* ticks) : ticks_(ticks), warp_(warp_in_block()) { start_next_kernel(); }

  static int slice() { return blockIdx.x; }

  static void prefetch(const void* constant, int bytes) {
    for (int line = (rank() * kThreads + threadIdx.x) * 128; line < bytes; line += kBlocks * kThreads * 128)
      prefetch_line(static_cast<const char*>(constant) + line);
  }

  /// Starts to copy into this block's shared memory.
  static void stage(const void* source, int bytes, int offset) {
#pragma unroll 1
    for (int at = threadIdx.x * 16; at < bytes; at += kThreads * 16) {
      char* to = block_shared() + offset + at;
      const char* from = static_cast<const char*>(source) + at;
#if FERRULE_TARGET >= 80
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       static_cast<u32>(__cvta_generic_to_shared(to))),
                   "l"(from), "r"(min(16, bytes - at)));
#else
      for (int i = 0; i < min(16, bytes - at); ++i) to[i] = from[i];
#endif
    }
  }

  /// Copies a tensor that is needed later out of its owner's shared memory. Warps take turns to be first.
  template <class Word>
  static void publish(void* to, int bytes, int owner, int offset, int first_warp) {
    const Word* from = reinterpret_cast<const Word*>(block_shared() + offset);
    if (rank() != owner) return;
#pragma unroll 1
    for (u32 at = (threadIdx.x + kThreads - first_warp * 32 % kThreads) % kThreads; at < bytes / sizeof(Word);
         at += kThreads)
      static_cast<Word*>(to)[at] = from[at];
  }

  static void* staged(int offset) { return block_shared() + offset; }

  /// A tensor in the shared memory of one of the blocks.
  static void* tensor(int owner, int offset) {
    void* address = block_shared() + offset;
#if FERRULE_TARGET >= 90
    if constexpr (kBlocks > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(owner));
#endif
    return address;
  }

  static void await_staged() {
#if FERRULE_TARGET >= 80
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  }

  static void await_previous() { await_previous_kernel(); }

  template <class Place, class Body>
  void run(u32 tiles, const Body& body) const {
    const u32 first = (rank() + kBlocks - Place::kFirstBlock) % kBlocks;
    run_tiles<Place>(warp_, first, kBlocks, tiles, tiles, [&](const Seat& own) {
      if (!Place::kIsPlain && ticks_ != nullptr) await_previous_kernel();
      MemberClock clock(blockIdx.x == 0 && first == 0 && threadIdx.x == Place::kFirstThread ? ticks_
                                                                                            : nullptr);
      body(own);
      clock.lap(Place::kPosition);
    });
  }

  /// Between members that only share barriers or shared memory.
  static void sync_block() { __syncthreads(); }

  static void sync() {
    if constexpr (kBlocks == 1) {
      __syncthreads();
    } else {
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    }
  }

 private:
  static u32 rank() { return kBlocks > 1 ? blockIdx.y : 0; }

  u64* ticks_;
  u32 warp_;
};

}  // namespace ferrule::member
