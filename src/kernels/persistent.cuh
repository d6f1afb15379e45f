// A persistent kernel: blocks take tasks, each a few tiles of one member, and wait only for the tasks whose
// results they read.
//
// Tasks are drawn from one counter, in an order in which each comes after all that it waits for. So whatever
// a task waits for is done or in the hands of a running block, however few blocks the GPU has room for.
#pragma once

#include "member.cuh"

namespace ferrule::member {

/// A counter and the value that it must reach. With 0, the counter is a member's, and needs all its tasks.
struct Wait {
  int counter;
  u32 target;
};

/// What all threads of a block know of its task.
struct Task {
  u32 ticket;
  const Wait* waits;
  int wait_count;
  u32* counters;
  const u32* member_tasks;
  i32* failure;
  i32 failure_code;
  u32 patience_us;
  u32 ready_at;
};

inline Task& task() {
  __shared__ Task own;
  return own;
}

/// Before a bank's counters: the next ticket, and whether a wait ran out. Each has a cache line.
inline constexpr int kTicketWord = -64;
inline constexpr int kGaveUpWord = -32;

inline u32 load_acquire(const u32* word) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

inline void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

inline u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

inline void await_count(const Task& own, Wait wait) {
  const u32 target = wait.target != 0 ? wait.target : own.member_tasks[wait.counter];
  u64 began = 0;
  for (u32 tries = 1; load_acquire(own.counters + wait.counter) < target; ++tries) {
    if (tries % 256 != 0) continue;
    if (began == 0) began = nanoseconds();
    if (load_acquire(own.counters + kGaveUpWord) != 0) return;
    if (nanoseconds() - began < own.patience_us * u64{1000}) continue;
    *own.failure = -own.failure_code;
    atomicExch(own.counters + kGaveUpWord, 1);
    return;
  }
}

/// All threads of a team call it together, except in an asynchronous member.
inline void await_inputs(const Seat& team) {
  if (!team.is_first_tile) return;
  Task& own = task();
  const bool is_alone = team.is_asynchronous;
  const int thread = is_alone ? 0 : team.thread();
  const Wait first = thread < own.wait_count ? own.waits[thread] : Wait{};
  await_previous_kernel();
  // Not before: the next run of this kernel must find the one before this run finished.
  start_next_kernel();
  if (thread < own.wait_count) {
    await_count(own, first);
    for (int next = 1; is_alone && next < own.wait_count; ++next) await_count(own, own.waits[next]);
  }
  if (is_alone) {
    fence_copy_engine();
  } else if (own.wait_count > 0) {
    team.sync();
  }
  if (threadIdx.x == 0) own.ready_at = static_cast<u32>(clock64());
}

inline void prefetch_own_share(const Seat& team, const void* data, int bytes) {
  const u64 line = (u64{team.tile} * team.threads + team.thread()) * 128;
  if (line < bytes) prefetch_line(static_cast<const char*>(data) + line);
}

struct PersistentArguments {
  u32* scratch;
  const Wait* table;
  u64* ticks;
  i32* failure;
  i32 failure_code;
  u32 patience_us;
};

/// Without counters the members are independent, and each block is one task.
template <int kMembers, int kCounters>
class Persistent {
  static constexpr bool kDraws = kCounters > 0;
  /// Runs may overlap, so they take banks in turn, and each clears that of the run after the next.
  static constexpr u32 kBanks = 4;
  static constexpr int kBankWords = (kCounters + 31) / 32 * 32 - kTicketWord;

 public:
  Persistent(const PersistentArguments& arguments, const u32 (&member_tasks)[kMembers])
      : arguments_(arguments) {
    __shared__ u32 tasks_of[kMembers];
#pragma unroll
    for (const u32 tasks : member_tasks) tasks_ += tasks;
    if (threadIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < kMembers; ++i) tasks_of[i] = member_tasks[i];
      task() = {.counters = kDraws ? arrive() : nullptr,
                .member_tasks = tasks_of,
                .failure = arguments.failure,
                .failure_code = arguments.failure_code,
                .patience_us = arguments.patience_us};
    }
    if constexpr (!kDraws) start_next_kernel();
    __syncthreads();
    if (kDraws && blockIdx.x == 0) clear_later_bank();
  }

  bool draw() {
    if constexpr (kDraws) {
      // Thread 0 may still be announcing the task before.
      if (threadIdx.x == 32) task().ticket = atomicAdd(task().counters + kTicketWord, 1);
      __syncthreads();
      number_ = __shfl_sync(~0U, task().ticket, 0);
      return number_ < tasks_;
    } else {
      number_ = blockIdx.x;
      const bool is_first = !has_run_;
      has_run_ = true;
      return is_first;
    }
  }

  template <class Place>
  static u32 tasks_of(u32 tiles) {
    return (tiles + Place::kTaskTiles - 1) / Place::kTaskTiles;
  }

  /// Called for each member in order, until it finds the task to be that member's.
  template <class Place, class Body>
  bool run(u32 tiles, const Body& body) {
    const u32 tasks = tasks_of<Place>(tiles);
    if (number_ >= tasks) {
      number_ -= tasks;
      return false;
    }
    const u32 band = Place::kBandTasks > 0 ? number_ / max(Place::kBandTasks, 1) : 0;
    // Every thread writes the same, and so needs no barrier before it reads.
    task().waits = arguments_.table + Place::kFirstWait + band * Place::kWaits;
    task().wait_count = Place::kWaits;
    const u32 first = number_ * Place::kTaskTiles;
    run_tiles<Place>(warp_, first, 1, min(first + Place::kTaskTiles, tiles), tiles, [&](const Seat& own) {
      if constexpr (!Place::kStartsEarly) await_inputs(own);
      body(own);
    });
    if constexpr (kDraws) __syncthreads();
    if (threadIdx.x != 0) return true;
    if constexpr (Place::kIsAwaited) {
      fence_device();
      if (Place::kBandTasks > 0) atomicAdd(task().counters + Place::kFirstCounter + band, 1);
      atomicAdd(task().counters + Place::kPosition, 1);
    }
    // The mean over the blocks that work on the member.
    if (arguments_.ticks != nullptr) {
      atomicAdd(arguments_.ticks + Place::kPosition,
                u64{static_cast<u32>(clock64()) - task().ready_at} * 4096 / min(tasks, gridDim.x));
    }
    return true;
  }

 private:
  u32* bank(u32 run) const { return arguments_.scratch + 32 + run % kBanks * kBankWords - kTicketWord; }

  /// The first word of the scratch memory counts runs in its high half, and this run's blocks in its low.
  u32* arrive() {
    const u32 word = atomicAdd(arguments_.scratch, 1);
    if (word % 0x10000 == gridDim.x - 1) {
      atomicAdd(arguments_.scratch, 0x10000 - gridDim.x);
      fence_device();
    }
    return bank(word / 0x10000);
  }

  void clear_later_bank() const {
    const u32 run = (task().counters - bank(0)) / kBankWords;
    for (int word = threadIdx.x; word < kBankWords; word += blockDim.x) bank(run + 2)[kTicketWord + word] = 0;
  }

  const PersistentArguments arguments_;
  const u32 warp_ = warp_in_block();
  u32 tasks_ = 0;
  u32 number_ = 0;
  bool has_run_ = false;
};

}  // namespace ferrule::member
