// A chain: small members in one block or one cluster, with a barrier between those that depend on each other.
// A barrier is all that it waits on, and the hardware runs a cluster's blocks together.
#pragma once

#include "member.cuh"

namespace ferrule::member {

inline void await_inputs() {
  await_previous_kernel();
  if (seat().is_asynchronous) fence_copy_engine();
}

/// The chain fetches all constants as it starts.
inline void prefetch_own_share(const void* /*data*/, int /*bytes*/) {}

template <int kBlocks, int kThreads>
class Chain {
 public:
  explicit Chain(u64* ticks) : ticks_(ticks) { start_next_kernel(); }

  static void prefetch(const void* constant, int bytes) {
    for (int line = (rank() * kThreads + threadIdx.x) * 128; line < bytes; line += kBlocks * kThreads * 128)
      prefetch_line(static_cast<const char*>(constant) + line);
  }

  /// Starts to copy a constant into shared memory.
  template <class T>
  static const T* stage(const T* constant, int bytes, int offset) {
    for (int at = threadIdx.x * 16; at < bytes; at += kThreads * 16) {
      char* to = block_shared() + offset + at;
      const char* from = reinterpret_cast<const char*>(constant) + at;
#if FERRULE_TARGET >= 80
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       static_cast<u32>(__cvta_generic_to_shared(to))),
                   "l"(from), "r"(min(16, bytes - at)));
#else
      for (int i = 0; i < min(16, bytes - at); ++i) to[i] = from[i];
#endif
    }
    return reinterpret_cast<const T*>(block_shared() + offset);
  }

  /// A tensor in the shared memory of one of the blocks.
  static void* tensor(int owner, int offset) {
    void* address = block_shared() + offset;
#if FERRULE_TARGET >= 90
    if constexpr (kBlocks > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(owner));
#endif
    return address;
  }

  /// Ends the set-up: the constants are in place, and every block has started.
  static void begin() {
#if FERRULE_TARGET >= 80
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    sync();
  }

  static void await_previous() { await_previous_kernel(); }

  template <class Place, class Body>
  void run(u32 tiles, const Body& body) const {
    const u32 first = (rank() + kBlocks - Place::kFirstBlock) % kBlocks;
    MemberClock clock(first == 0 && threadIdx.x == Place::kFirstThread ? ticks_ : nullptr);
    if (ticks_ != nullptr) {
      await_previous_kernel();
      clock.restart();
    }
    run_tiles<Place>(first, kBlocks, tiles, tiles, body);
    clock.lap(Place::kPosition);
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

  /// No block leaves while another may still use its shared memory.
  static void outlast_readers() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

 private:
  static u32 rank() { return kBlocks > 1 ? blockIdx.y : 0; }

  u64* ticks_;
};

}  // namespace ferrule::member
