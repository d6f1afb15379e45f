// What each consumer thread holds of a tile, and the sums along rows that a folded norm needs of it.
//
// The weights' columns are packed in an order that leaves each thread eight neighbouring columns of a row, an
// "octet", in every span of 32 columns. So the epilogue moves 16 bytes at a time without any shuffling.
#pragma once

#include "sm90.cuh"

namespace ferrule::sm90 {

struct Corner {
  int row;
  int column;
};

/// Numbers a thread's octets: by span of 32 columns, then by block of 64 rows, then upper or lower row.
template <class Tile>
struct Octets {
  using Sum = typename Tile::Sum;
  static constexpr int kPerSpan = 2 * Tile::kBlocks;
  static constexpr int kCount = kPerSpan * Tile::kColumns / 32;

  /// The first of a warp's 16 rows in a block, within the tile.
  static int first_row(int warp, int block) {
    return ((Tile::kPingPong ? 0 : warp / 4) * Tile::kBlocks + block) * 64 + warp % 4 * 16;
  }
  static constexpr int block(int octet) { return octet % kPerSpan / 2; }
  static int row_in_warp(int octet) { return threadIdx.x % 32 / 4 + octet % 2 * 8; }
  static int row(int warp, int octet) { return first_row(warp, block(octet)) + row_in_warp(octet); }
  /// In eights of columns, within the tile.
  static int column(int octet) { return octet / kPerSpan * 4 + threadIdx.x % 4; }

  static void gather(Sum (&values)[8], const Sum (&sums)[Tile::kBlocks][Tile::kColumns / 2], int octet) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] = sums[block(octet)][octet / kPerSpan * 16 + i / 2 * 4 + octet % 2 * 2 + i % 2];
  }
};

/// Runs the epilogue on a thread's octets, and keeps and stores the two sums over spans of columns that it
/// may give.
template <class Tile, class Epilogue>
class OctetFinisher {
  using Mine = Octets<Tile>;

 public:
  /// Calls `finish` if `finishes`. The whole warp must call it, and take each row's octets in order.
  template <class Finish>
  void run(const Epilogue& epilogue, int octet, int row, int column, bool finishes, bool exists,
           Finish finish) {
    if constexpr (Epilogue::kSummedSpan > 0) {
      Vector<float, 2> own = {};
      if (finishes) own = finish();
      Vector<float, 2>& sums = sums_[octet % Mine::kPerSpan];
      const int first_column = octet / Mine::kPerSpan * 32;
      sums = first_column % Epilogue::kSummedSpan == 0
                 ? own
                 : Vector<float, 2>{{sums[0] + own[0], sums[1] + own[1]}};
      if ((first_column + 32) % Epilogue::kSummedSpan != 0) return;
      const bool is_odd = threadIdx.x % 2 != 0;
      float total = (is_odd ? sums[1] : sums[0]) + exchange(is_odd ? sums[0] : sums[1], 1);
      total += exchange(total, 2);
      if (exists && threadIdx.x % 4 < 2) epilogue.store_span_sum(row, column, threadIdx.x % 2, total);
    } else if (finishes) {
      finish();
    }
  }

 private:
  Vector<float, 2> sums_[Mine::kPerSpan];
};

/// This thread's share of a row's sums in [spans, rows, 2]: a quad has all of them.
template <int kSpans>
Vector<float, 2> share_of_spans(const float* sums, int row, i64 rows) {
  Vector<float, 2> totals = {};
#pragma unroll 8
  for (int first = 0; first < kSpans; first += 4) {
    const int span = first + threadIdx.x % 4;
    const auto pair = load_vector<2>(sums, (span * rows + row) * 2, kSpans % 4 == 0 || span < kSpans);
    totals = first == 0 ? pair : Vector<float, 2>{{totals[0] + pair[0], totals[1] + pair[1]}};
  }
  return totals;
}

/// Whether a thread's share is one load. That may be stuck behind a whole ring of stages, so it is better
/// used after the main loop than waited for before.
template <class Epilogue>
inline constexpr bool kHasLateRows = requires {
  requires Epilogue::kTotalledSpans >
  0 && Epilogue::kTotalledSpans <= 4;
};

/// The whole warp must call it.
inline Vector<float, 2> total_in_quad(Vector<float, 2> totals) {
#pragma unroll
  for (float& total : totals.words) {
    total += exchange(total, 1);
    total += exchange(total, 2);
  }
  return totals;
}

}  // namespace ferrule::sm90
