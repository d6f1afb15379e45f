// How one product's results become the left operand of the next without leaving their registers, and how they
// still reach memory where they are needed there.
#pragma once

#include "sm90_octets.cuh"

namespace ferrule::sm90 {

/// 16 rows of 128 bytes, swizzled: a warp's share of a stage or of a chunk.
inline constexpr int kWarpBoxBytes = 2048;

/// A thread's octets of `kColumns` columns, as `wgmma` takes them against weights packed for octets.
template <int kElementBytes, int kColumns>
class RegisterOperand {
  static constexpr int kOctetWords = 2 * kElementBytes;
  static constexpr int kBoxOctets = 8 / kElementBytes;

 public:
  using Octet = Vector<Choose<kElementBytes == 2, u16, u8>, 8>;
  /// Of 32 bytes of depth each.
  static constexpr int kParts = kColumns * kElementBytes / 32;
  static constexpr int kBoxes = (kParts + 3) / 4;

  Octet get(int octet) const {
    Octet values;
#pragma unroll
    for (int i = 0; i < kOctetWords; ++i) values.words[i] = words_[place_of(octet, i)];
    return values;
  }

  void set(int octet, const Octet& values) {
#pragma unroll
    for (int i = 0; i < kOctetWords; ++i) {
      if (place_of(octet, i) < 4 * kParts) words_[place_of(octet, i)] = values.words[i];
    }
  }

  void read(int box, const char* cells) {
#pragma unroll
    for (int octet = 0; octet < kBoxOctets / 2; ++octet) {
      Octet first = *reinterpret_cast<const Octet*>(cells + offset_of(octet));
      Octet second = *reinterpret_cast<const Octet*>(cells + (offset_of(octet) ^ 64));
      swap_in_odd_rows(first, second);
      set(box * kBoxOctets + octet, first);
      set(box * kBoxOctets + kBoxOctets / 2 + octet, second);
    }
  }

  void write(char* cells) const {
#pragma unroll
    for (int octet = 0; octet < kBoxOctets / 2; ++octet) {
      Octet first = get(octet);
      Octet second = get(kBoxOctets / 2 + octet);
      swap_in_odd_rows(first, second);
      *reinterpret_cast<Octet*>(cells + offset_of(octet)) = first;
      *reinterpret_cast<Octet*>(cells + (offset_of(octet) ^ 64)) = second;
    }
  }

  /// Starts the product with the weights at `address`, which lie in steps of 128 bytes of depth.
  template <class Tile>
  void multiply(typename Tile::Sum (&sums)[Tile::kColumns / 2], u32 address, bool adds) {
    const u64 weights = describe_tile(address);
    pin(words_);
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Tile::multiply(sums, words_ + 4 * part, weights + part / 4 * Tile::kColumns * 8 + part % 4 * 2,
                     part > 0 || adds);
    }
    wgmma_commit();
  }

  /// ptxas 13.0 may take an operand that only `wgmma` reads in a loop for dead after the first time round,
  /// and reuse its registers. A change that it cannot rule out keeps them.
  void keep_alive(bool never) {
    if (!__builtin_expect(never, false)) return;
#pragma unroll
    for (u32& word : words_) asm volatile("not.b32 %0, %0;" : "+r"(word));
    // Makes it a branch, which is skipped at once.
    __nanosleep(0);
  }

 private:
  static constexpr int place_of(int octet, int word) {
    return (octet / 2 * kOctetWords + word) * 2 + octet % 2;
  }
  static bool has_odd_rows() { return (threadIdx.x & 4) != 0; }

  /// Neighbouring rows would share banks, so odd ones begin with the other half of their 128 bytes.
  static int offset_of(int octet) {
    const int row = threadIdx.x % 32 / 4;
    const int in_row = (octet / 2 * 4 + threadIdx.x % 4) * sizeof(Octet) ^ row * 16 ^ row % 2 * 64;
    return (row + octet % 2 * 8) * 128 + in_row;
  }

  static void swap_in_odd_rows(Octet& first, Octet& second) {
#pragma unroll
    for (int i = 0; i < kOctetWords; ++i) {
      const u32 word = first.words[i];
      first.words[i] = has_odd_rows() ? second.words[i] : word;
      second.words[i] = has_odd_rows() ? word : second.words[i];
    }
  }

  u32 words_[4 * kParts];
};

/// What an epilogue keeps for a thread's two rows.
template <class Epilogue>
struct OwnRows {
  /// Makes the rows' own stores too, if `stores`.
  OwnRows(const Epilogue& epilogue, int warp_row, int rows, bool stores) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = warp_row + threadIdx.x % 32 / 4 + 8 * i;
      both[i] = epilogue.load_row(min(row, rows - 1), epilogue.load_share(min(row, rows - 1)));
      if (stores && row < rows && threadIdx.x % 4 == 0) epilogue.store_row(row, both[i]);
    }
  }

  typename Epilogue::PerRow both[2];
};

/// Runs a staged epilogue with `results` for its cells, so they hold the addend beforehand.
template <class Tile, class Operand, class Epilogue = typename Tile::Epilogue>
void finish_into(Operand& results, const typename Tile::Sum (&sums)[1][Tile::kColumns / 2],
                 const Epilogue& epilogue, const typename Epilogue::PerColumn* constants,
                 const OwnRows<Epilogue>& own_rows, Corner warp_corner, int rows) {
  using Mine = Octets<Tile>;
#pragma unroll
  for (int upper = 0; upper < Mine::kCount; upper += 2) {
    const typename Epilogue::PerColumn own_columns = constants[Mine::column(upper)];
    const int column = warp_corner.column / 8 + Mine::column(upper);
    const bool has_column = Tile::kAllColumns % Tile::kColumns == 0 || column * 8 < Tile::kAllColumns;
#pragma unroll
    for (int octet = upper; octet < upper + 2; ++octet) {
      const int row = warp_corner.row + Mine::row_in_warp(octet);
      typename Operand::Octet cell = {};
      if constexpr (Epilogue::kHasAddend) cell = results.get(octet);
      if (!Epilogue::kTouchesMemory || (has_column && row < rows)) {
        typename Tile::Sum values[8];
        Mine::gather(values, sums, octet);
        epilogue.finish(row, column, values, own_columns, epilogue.load_elements(row, column), &cell,
                        own_rows.both[octet % 2]);
      }
      // The weights' padding is zero, which would not cancel a NaN.
      if (!has_column) cell = {};
      results.set(octet, cell);
    }
  }
}

/// A warp's ring of boxes, one for each chunk in turn. The chunk's addend arrives in it some turns ahead, and
/// its result leaves from it. `corner_of(turn)` has a negative row after the last turn.
template <int kBoxes, bool kLoads, bool kStores>
class ChunkBoxes {
 public:
  ChunkBoxes(char* shared, Barrier barriers, int warp, const TensorMap& result, const TensorMap& addend)
      : boxes_(shared + warp * kBoxes * kWarpBoxBytes),
        loaded_(barriers[warp * kBoxes]),
        result_(result),
        addend_(addend) {}

  void set_up() const {
    if (kLoads && static_cast<int>(threadIdx.x % 32) < kBoxes) loaded_[threadIdx.x % 32].initialize(1);
    if (kStores && threadIdx.x == 0) prefetch(result_);
    if (kLoads && threadIdx.x == 32) prefetch(addend_);
  }

  template <class CornerOf>
  void start(CornerOf corner_of) const {
    if (!kLoads || !elect_one()) return;
#pragma unroll
    for (int turn = 0; turn < kBoxes - 1; ++turn) load(turn, corner_of(turn));
  }

  template <class Operand>
  void take_addend(Operand& cells, u32 turn) const {
    if constexpr (kLoads) {
      loaded_[turn % kBoxes].wait(turn / kBoxes % 2);
      cells.read(0, box(turn));
    }
  }

  template <class Operand>
  void put_result(const Operand& cells, u32 turn) const {
    if constexpr (kStores) {
      __syncwarp();
      cells.write(box(turn));
    }
  }

  /// Sends off the turn's box, and refills the one before it.
  template <class CornerOf>
  void pass(u32 turn, Corner corner, CornerOf corner_of) const {
    if constexpr (kLoads || kStores) {
      if constexpr (kStores) fence_async_proxy();
      __syncwarp();
      if (!elect_one()) return;
      if constexpr (kStores) {
        store_tile(result_, corner.column, corner.row, shared_address(box(turn)));
        commit_stores();
        await_stores_read<kLoads ? 1 : kBoxes - 1>();
      }
      if constexpr (kLoads) load(turn + kBoxes - 1, corner_of(turn + kBoxes - 1));
    }
  }

  void prefetch_addend(Corner corner) const {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.tile [%0, {%1, %2}];" ::"l"(&addend_),
                 "r"(corner.column), "r"(corner.row));
  }

  void drain() const {
    if (kStores && elect_one()) await_stores_read<0>();
  }

 private:
  char* box(u32 turn) const { return boxes_ + turn % kBoxes * kWarpBoxBytes; }

  void load(u32 turn, Corner corner) const {
    if (corner.row < 0) return;
    loaded_[turn % kBoxes].arrive_and_expect(kWarpBoxBytes);
    load_tile(shared_address(box(turn)), addend_, corner.column, corner.row, loaded_[turn % kBoxes]);
  }

  char* boxes_;
  Barrier loaded_;
  const TensorMap& result_;
  const TensorMap& addend_;
};

}  // namespace ferrule::sm90
