// Runs an ordinary kernel as a member of a super kernel. Teams of a block's warps stand in for its blocks,
// and each warp's seat says which block it plays. member_names.cuh then points the kernel's built-ins here.
#pragma once

#include "member_clock.cuh"

#define FERRULE_MEMBER

namespace ferrule::member {

struct Coordinates {
  u32 x;
  u32 y;
};

inline char* block_shared() {
  extern __shared__ __align__(1024) char shared[];
  return shared;
}

struct Seat {
  u32 tile;
  u32 tiles;
  u32 first_thread;
  u32 threads;
  u32 barrier;
  u32 shared_offset;
  bool is_first_tile;
  bool is_plain;
  bool is_asynchronous;

  int thread() const {
    const u32 own = threadIdx.x - first_thread;
    __builtin_assume(own < threads && own < 1024);
    return own;
  }
  void sync() const { asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory"); }
  char* shared() const { return block_shared() + shared_offset; }

  template <class T, int kCount, int kOffset>
  T* array() const {
    return reinterpret_cast<T*>(shared() + kOffset);
  }
};

/// Generated code is given its seat. Code in headers, which uses the built-ins at any depth, finds it here.
inline Seat& seat() {
  __shared__ Seat seats[32];
  return seats[threadIdx.x / 32];
}

template <class T>
T* advanced(T* pointer, i64 bytes) {
  return (T*)((char*)pointer + bytes);
}

/// The shuffle tells the compiler that the whole warp agrees.
inline u32 warp_in_block() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

/// Orders the copy engine's accesses with ordinary ones.
inline void fence_copy_engine() {
#if FERRULE_TARGET >= 90
  asm volatile("fence.proxy.async;" ::: "memory");
#endif
}

inline void finish_copies() {
#if FERRULE_TARGET >= 90
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
#endif
  fence_copy_engine();
}

inline void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Calls `body` for tiles `first`, `first + stride` and so on below `end`, which the teams take in turn.
template <class Place, class Body>
void run_tiles(u32 warp, u32 first, u32 stride, u32 end, u32 tiles, const Body& body) {
  // Warps before the first team wrap around.
  const u32 in_teams = warp - Place::kFirstThread / 32;
  if (in_teams >= Place::kTeams * Place::kThreads / 32) return;
  const u32 team = Place::kTeams == 1 ? 0 : in_teams / (Place::kThreads / 32);
  first += team * stride;
  if (first >= end) return;
  u32 tile = first;
#pragma unroll 1
  do {
    const Seat own = {tile,
                      tiles,
                      Place::kFirstThread + team * Place::kThreads,
                      Place::kThreads,
                      Place::kFirstBarrier + team,
                      Place::kSharedOffset + team * Place::kSharedBytes,
                      tile == first,
                      Place::kIsPlain,
                      Place::kAsynchronous};
    if constexpr (!Place::kIsPlain) seat() = own;
    body(own);
    __syncwarp();
    if constexpr (Place::kAsynchronous) finish_copies();
    if constexpr (Place::kHasOneRound) break;
    tile += Place::kTeams * stride;
    if (Place::kSharedBytes > 0 && tile < end) own.sync();
  } while (tile < end);
}

}  // namespace ferrule::member
