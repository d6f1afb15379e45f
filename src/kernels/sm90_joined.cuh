// What makes one launch of several products on Hopper's matrix kernel: a shortcut, which the next product's
// epilogue reads, and siblings, which each take some of the grid's blocks.
#pragma once

#include "scalar.cuh"
#include "sm90_matrix.cuh"

namespace ferrule::sm90 {

struct SomeBlocks {
  int first;
  int blocks;

  u32 index() const { return blockIdx.x - first; }
  u32 count() const { return blocks; }
  bool has_this_block() const { return index() < count(); }
};

/// With the kernel's own tile as `Output`, both products add to one set of sums.
template <class Output>
struct Shortcut {
  using OutputTile = Output;
  static constexpr bool kExists = true;

  const TensorMap& input;
  Window window;
  const char* weights;
  int depth_steps;
};

/// Each sum comes with the word that holds the shortcut's result for its element, so that the ordinary
/// outputs carry both to the epilogue. Once they are unrolled, nothing is copied.
template <class Tile>
struct HoldingTile : Tile {
  struct Sum {
    typename Tile::Sum sum;
    u32 held;
  };
};

/// Keeps the results of `First`, a staged epilogue, in registers. They are all that `Second` reads for each
/// element: as its addend if it has one.
template <class Tile, class Stored, class First, class Second>
struct HoldingEpilogue {
  using Mine = Octets<Tile>;
  using Sum = typename Tile::Sum;
  using Sums = Sum[Tile::kBlocks][Tile::kColumns / 2];
  using Pair = typename HoldingTile<Tile>::Sum;
  using Octet = Vector<Stored, 8>;

  static constexpr bool kHasAddend = false;
  static constexpr bool kTouchesMemory = Second::kTouchesMemory;
  static constexpr int kSummedSpan = Second::kSummedSpan;
  static constexpr int kStagedBytes = Second::kStagedBytes;
  struct PerColumn {
    typename First::PerColumn first;
    typename Second::PerColumn second;
  };
  struct PerElement {};
  struct PerRow {
    typename First::PerRow first;
    typename Second::PerRow second;
  };

  struct Held {
    struct Paired {
      Pair pairs[Tile::kBlocks][Tile::kColumns / 2];
    };

    Paired beside(const Sums& sums) const {
      Paired paired;
#pragma unroll
      for (int octet = 0; octet < Mine::kCount; ++octet) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int at = octet / Mine::kPerSpan * 16 + i / 2 * 4 + octet % 2 * 2 + i % 2;
          paired.pairs[Mine::block(octet)][at] = {sums[Mine::block(octet)][at],
                                                  octets[octet].words[i / Octet::kPerWord]};
        }
      }
      return paired;
    }

    Octet octets[Mine::kCount];
  };

  PerColumn load_columns(int octet) const { return {first.load_columns(octet), second.load_columns(octet)}; }
  Vector<float, 2> load_share(int /*row*/) const { return {}; }
  PerRow load_row(int row, Vector<float, 2> share) const {
    return {first.load_row(row, share), second.load_row(row, share)};
  }
  void store_row(int /*row*/, const PerRow& /*own_row*/) const {}
  PerElement load_elements(int /*row*/, int /*octet*/) const { return {}; }
  void store_span_sum(int row, int octet, int which, float sum) const {
    second.store_span_sum(row, octet, which, sum);
  }

  Held hold(Corner corner, int warp, const Sums& sums, const PerColumn* operands,
            const PerRow (&own_rows)[Mine::kPerSpan]) const {
    Held held = {};
#pragma unroll
    for (int octet = 0; octet < Mine::kCount; ++octet) {
      const int row = corner.row + Mine::row(warp, octet);
      const int column = corner.column / 8 + Mine::column(octet);
      Sum values[8];
      Mine::gather(values, sums, octet);
      if (!First::kTouchesMemory || (row < rows && column * 8 < columns)) {
        first.finish(row, column, values, operands[Mine::column(octet)].first,
                     first.load_elements(row, column), &held.octets[octet],
                     own_rows[octet % Mine::kPerSpan].first);
      }
      // Or the compiler may keep the sums instead, and put this off.
      pin(held.octets[octet].words);
    }
    return held;
  }

  auto finish(int row, int octet, const Pair (&pairs)[8], const PerColumn& constants,
              const PerElement& /*elements*/, void* cell, const PerRow& own_row) const {
    Sum sums[8];
    Octet held;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i] = pairs[i].sum;
      held.words[i / Octet::kPerWord] = pairs[i].held;
    }
    if constexpr (Second::kHasAddend) {
      *static_cast<Octet*>(cell) = held;
      return second.finish(row, octet, sums, constants.second, {}, cell, own_row.second);
    } else {
      return second.finish(row, octet, sums, constants.second, {held}, cell, own_row.second);
    }
  }

  First first;
  Second second;
  int rows;
  int columns;
};

/// Called with `-weight` when a block begins and with `weight` when it ends, this gives a member the block's
/// time, `weight` times. Unlike a MemberClock it keeps no register in between.
inline void stamp_member(u64* ticks, int member, int weight) {
  if (ticks != nullptr && threadIdx.x == 0) atomicAdd(ticks + member, static_cast<u64>(clock64()) * weight);
}

}  // namespace ferrule::sm90
