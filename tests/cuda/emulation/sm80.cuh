// Stands in for kernels/sm80.cuh, with the fragment layouts of the PTX manual. All threads of a block must
// make the same calls, since each exchange among lanes is a barrier here.
#pragma once

#include <stdlib.h>

#include <deque>
#include <vector>

#include "memory.cuh"

namespace ferrule::sm80 {

struct Copy {
  u32 to;
  const void* from;
  int valid;
  int bytes;
};

/// What a thread shows to its warp. Two take turns, so that one barrier for each exchange is enough.
struct Offer {
  u32 row;
  float a[4][2];
  float b[2][2];
  u32 a_bytes[4];
  u32 b_bytes[2];
};

struct Thread {
  std::vector<Copy> open;
  std::deque<std::vector<Copy>> committed;
  Offer offers[2];
  int turn;
};
static Thread threads[1024];

/// Gives the offers of the warp's lanes.
inline auto exchange(const Offer& mine) {
  const int turn = threads[threadIdx.x].turn;
  threads[threadIdx.x].turn = 1 - turn;
  threads[threadIdx.x].offers[turn] = mine;
  __syncthreads();
  return [warp = threads + threadIdx.x / 32 * 32, turn](int lane) -> const Offer& {
    return warp[lane].offers[turn];
  };
}

inline char* dynamic_shared() { return dynamic_shared_memory; }
inline u32 shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - dynamic_shared();
}

/// The destination is NaN until the copy is waited for.
template <int kBytes>
void copy_async(u32 to, const void* from, bool exists) {
  if (to % kBytes != 0 || reinterpret_cast<u64>(from) % kBytes != 0) abort();
  memset(dynamic_shared() + to, 0xFF, kBytes);
  threads[threadIdx.x].open.push_back({to, from, exists ? kBytes : 0, kBytes});
}

inline void commit_copies() {
  Thread& thread = threads[threadIdx.x];
  thread.committed.emplace_back().swap(thread.open);
}

template <int kPending>
void await_copies() {
  for (auto& groups = threads[threadIdx.x].committed; groups.size() > kPending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) {
      memset(dynamic_shared() + copy.to, 0, copy.bytes);
      memcpy(dynamic_shared() + copy.to, copy.from, copy.valid);
    }
  }
}

inline void store_shared(u32 to, u8 bits) { memcpy(dynamic_shared() + to, &bits, 1); }
inline void store_shared(u32 to, u16 bits) { memcpy(dynamic_shared() + to, &bits, 2); }
inline void prefetch_to_l2(const void*) {}

template <bool kTransposes>
void load_matrices(u32 (&to)[4], u32 row) {
  if (row % 16 != 0) abort();
  const auto offer_of = exchange({row});
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    u16 pair[2];
    for (int i = 0; i < 2; ++i) {
      const int across = lane % 4 * 2 + i;
      const u32 start = offer_of(matrix * 8 + (kTransposes ? across : lane / 4)).row;
      memcpy(pair + i, dynamic_shared() + start + (kTransposes ? lane / 4 : across) * 2, 2);
    }
    memcpy(to + matrix, pair, 4);
  }
  __syncthreads();
}

inline u32 round_to_tf32(u32 bits) { return (bits & 0x7F800000) == 0x7F800000 ? bits : bits + 0x1000; }

template <class Element>
void unpack(float (&values)[2], u32 bits) {
  if constexpr (kSame<Element, float>) {
    values[0] = bit_cast<float>(bits & ~0x1FFFU);
  } else {
    for (int i = 0; i < 2; ++i) values[i] = widen(Element{static_cast<u16>(bits >> 16 * i)});
  }
}

template <class Element>
void multiply_add(float (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  Offer mine = {};
  for (int i = 0; i < 4; ++i) unpack<Element>(mine.a[i], a[i]);
  unpack<Element>(mine.b[0], b_low);
  unpack<Element>(mine.b[1], b_high);
  const auto offer_of = exchange(mine);
  const int lane = threadIdx.x % 32;
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Offer& rows = offer_of(lane / 4 * 4 + quarter);
    for (int side = 0; side < 2; ++side) {
      const Offer& column = offer_of((lane % 4 * 2 + side) * 4 + quarter);
      for (int i = 0; i < 4; ++i) {
        sums[side] += rows.a[i / 2 * 2][i % 2] * column.b[i / 2][i % 2];
        sums[2 + side] += rows.a[i / 2 * 2 + 1][i % 2] * column.b[i / 2][i % 2];
      }
    }
  }
}

template <class Element, class Column = i8>
void multiply_add(i32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  const auto offer_of = exchange({0, {}, {}, {a[0], a[1], a[2], a[3]}, {b_low, b_high}});
  const int lane = threadIdx.x % 32;
  for (int sum = 0; sum < 4; ++sum) {
    for (int depth = 0; depth < 32; ++depth) {
      const int quarter = depth % 16 / 4;
      const u32 row = offer_of(lane / 4 * 4 + quarter).a_bytes[depth / 16 * 2 + sum / 2];
      const u32 column = offer_of((lane % 4 * 2 + sum % 2) * 4 + quarter).b_bytes[depth / 16];
      sums[sum] += static_cast<Element>(row >> depth % 4 * 8) * static_cast<Column>(column >> depth % 4 * 8);
    }
  }
}

inline void multiply_add_unsigned_columns(i32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  multiply_add<i8, u8>(sums, a, b_low, b_high);
}

template <class T>
u32 larger_halves(u32 a, u32 b) {
  const auto larger = [](u32 first, u32 second) {
    const auto value = widen(bit_cast<T>(first));
    return (value != value || value > widen(bit_cast<T>(second)) ? first : second) & 0xFFFF;
  };
  return larger(a, b) | larger(a >> 16, b >> 16) << 16;
}

}  // namespace ferrule::sm80
