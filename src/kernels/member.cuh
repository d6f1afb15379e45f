// Runs an ordinary kernel as a member of a super kernel. Teams of a block's warps stand in for its blocks,
// and each warp's seat says which block it plays. member_names.cuh then points the kernel's built-ins here.
#pragma once

#include "member_clock.cuh"

#define FERRULE_MEMBER

namespace ferrule::member {

struct Seat {
  u32 tile;
  u32 tiles;
  u32 first_thread;
  u32 threads;
  u32 barrier;
  u32 shared_offset;
  bool is_first_tile;
  bool is_asynchronous;
};

inline Seat& seat() {
  __shared__ Seat seats[32];
  return seats[threadIdx.x / 32];
}

struct Coordinates {
  u32 x;
  u32 y;
};

inline Coordinates thread_index() {
  const u32 thread = threadIdx.x - seat().first_thread;
  __builtin_assume(thread < 1024);
  return {thread, 0};
}
inline Coordinates block_index() { return {seat().tile, 0}; }
inline Coordinates block_size() { return {seat().threads, 1}; }
inline Coordinates grid_size() { return {seat().tiles, 1}; }

inline char* block_shared() {
  extern __shared__ __align__(1024) char shared[];
  return shared;
}
inline char* own_shared() { return block_shared() + seat().shared_offset; }

inline void sync_team() {
  asm volatile("barrier.sync %0, %1;" ::"r"(seat().barrier), "r"(seat().threads) : "memory");
}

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
void run_tiles(u32 first, u32 stride, u32 end, u32 tiles, const Body& body) {
  // The shuffle tells the compiler that the whole warp agrees. Warps before the first team wrap around.
  const u32 team =
      (__shfl_sync(~0U, threadIdx.x / 32, 0) - Place::kFirstThread / 32) / (Place::kThreads / 32);
  if (team >= Place::kTeams) return;
  first += team * stride;
#pragma unroll 1
  for (u32 tile = first; tile < end; tile += Place::kTeams * stride) {
    seat() = {tile,
              tiles,
              Place::kFirstThread + team * Place::kThreads,
              Place::kThreads,
              Place::kFirstBarrier + team,
              Place::kSharedOffset + team * Place::kSharedBytes,
              tile == first,
              Place::kAsynchronous};
    body();
    __syncwarp();
    if constexpr (Place::kAsynchronous) finish_copies();
    if (Place::kSharedBytes > 0 && tile + Place::kTeams * stride < end) sync_team();
  }
}

}  // namespace ferrule::member
