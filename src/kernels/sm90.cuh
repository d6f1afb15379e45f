// Hopper's instructions, one thin wrapper each. Shared memory goes by its 32-bit address.
#pragma once

#include "memory.cuh"

namespace ferrule::sm90 {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// True in one lane of the warp. Unlike a test of the lane, it tells the compiler so.
inline bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// Keeps the compiler from putting off these values until after a wait, where they would add to the latency.
template <class... Integers>
void compute_now(Integers&... values) {
  ([](auto& value) { asm volatile("" : "+r"(value)); }(values), ...);
}

/// Orders this thread's ordinary writes to shared memory before reads by the copy engine or tensor cores.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct Barrier {
  u32 address;

  Barrier operator[](int index) const { return {address + 8 * index}; }

  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  /// Before its memory is put to another use.
  void invalidate() const { asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address) : "memory"); }
  void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  void arrive_in_block(int rank) const {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::
            "r"(address),
        "r"(rank)
        : "memory");
  }
  void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
#ifdef FERRULE_SUPER_KERNEL
  /// After 13 to 17 s the launch fails, where it would have hung.
  void wait(int parity) const {
    asm volatile(
        "{ .reg .pred p; .reg .u32 began, now;"
        " mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done; mov.u32 began, %%globaltimer_hi;"
        " retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;"
        " mov.u32 now, %%globaltimer_hi; sub.u32 now, now, began; setp.lt.u32 p, now, 4; @p bra retry;"
        " trap; done: }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
#else
  void wait(int parity) const {
    asm volatile(
        "{ .reg .pred p; retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra retry; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
#endif
};

// Two warp groups take turns, each waiting on a barrier of its own.

inline void await_turn(int group) {
  if (group == 0) asm volatile("bar.sync 1, 256;" ::: "memory");
  if (group != 0) asm volatile("bar.sync 2, 256;" ::: "memory");
}

inline void pass_turn(int to_group) {
  if (to_group == 0) asm volatile("bar.arrive 1, 256;" ::: "memory");
  if (to_group != 0) asm volatile("bar.arrive 2, 256;" ::: "memory");
}

// Clusters.

inline void publish_barriers_to_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

inline void cluster_sync() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

inline u32 address_in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Writes four words into another block's shared memory, and counts their bytes on its barrier.
template <class Word>
void send(u32 address, u32 barrier, Word a, Word b, Word c, Word d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          address),
      "r"(bit_cast<u32>(a)), "r"(bit_cast<u32>(b)), "r"(bit_cast<u32>(c)), "r"(bit_cast<u32>(d)), "r"(barrier)
      : "memory");
}

// The copy engine.

inline void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

inline void prefetch_to_l2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/// One whole warp of each block calls it.
inline void prefetch_share_to_l2(const char* from, int bytes) {
  constexpr int kPiece = 2048;
  const int blocks = gridDim.x * gridDim.y;
  for (int at = (threadIdx.x % 32 * blocks + blockIdx.y * gridDim.x + blockIdx.x) * kPiece;
       at < bytes && blocks < 4096; at += 32 * blocks * kPiece) {
    prefetch_to_l2(from + at, min(kPiece, bytes - at));
  }
}

/// To the same place, and the same barrier, in the first `kBlocks` blocks of the cluster.
template <int kBlocks>
void load_bytes(u32 to, const void* from, int bytes, Barrier barrier) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier.address)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], "
        "%2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier.address), "h"(static_cast<u16>((1 << kBlocks) - 1))
        : "memory");
  }
}

inline void load_tile(u32 to, const TensorMap& map, int x, int y, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(barrier.address)
      : "memory");
}

struct OuterCoordinates {
  int z;
  int u;
  int v;
};

inline void load_tile(u32 to, const TensorMap& map, int x, int y, OuterCoordinates at, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
      "%5, %6}], [%7];" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(at.z), "r"(at.u), "r"(at.v), "r"(barrier.address)
      : "memory");
}

/// One filter tap of consecutive output pixels, starting with the window whose corner is (x, y).
inline void load_im2col(u32 to, const TensorMap& map, int channel, int x, int y, int image, u16 tap_x,
                        u16 tap_y, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier.address), "h"(tap_x), "h"(tap_y)
      : "memory");
}

inline void store_tile(const TensorMap& map, int x, int y, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
               "r"(x), "r"(y), "r"(from)
               : "memory");
}

inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Until all but the last `kPending` groups of stores have read their shared memory.
template <int kPending>
void await_stores_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Tensor cores.

/// Describes a tile with the 128-byte swizzle, whose groups of eight rows lie 1024 bytes apart.
inline u64 describe_tile(u32 address) {
  return (address & 0x3FFFF) >> 4 | u64{1} << 16 | u64{64} << 32 | u64{1} << 62;
}

/// Stores four 8x8 matrices of 16 bits, a word of each from every lane. Each lane names one row's place.
inline void store_matrices(u32 row, const u32 (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across a wait.
template <int N>
void pin(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <class Integer, int N>
void pin(Integer (&words)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// Whole warp groups trade registers. The kernel must have been given all that its launch bounds allow.

template <int kRegisters>
void shrink_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
void grow_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace ferrule::sm90
