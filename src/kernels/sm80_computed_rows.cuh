// A first operand for the mma.sync kernel that exists nowhere in memory: the step before is computed in its
// stages.
#pragma once

#include "member_clock.cuh"
#include "sm80_matrix.cuh"

namespace ferrule::sm80 {

/// The generated `Source` computes 16 bytes of a row. It is member 0, and the product is member 1.
template <class Tile, class Source>
class ComputedRows {
  /// Threads for each row. Shallow rows leave none idle.
  static constexpr int kAcross = Source::kChunks > 4 ? 8 : Source::kChunks > 2 ? 4 : 2;
  static constexpr int kRowsApart = Tile::kTeamThreads / kAcross;
  static constexpr int kCount = (Tile::kRows + kRowsApart - 1) / kRowsApart;
  static constexpr int kRounds = (Source::kChunks + 8 * Tile::kTeams - 1) / (8 * Tile::kTeams);
  static constexpr int kFilled = kRounds < Tile::kStages ? kRounds : Tile::kStages;

 public:
  static constexpr bool kIsTransposed = false;
  static constexpr bool kIsPacked = false;

  struct Arguments {
    MemberClock* clock;
    u32 rows;
    Source source;
  };

  ComputedRows(const Arguments& arguments, u32 /*batch*/, u32 first_line, u32 thread)
      : arguments_(arguments), first_row_(first_line), thread_(thread) {}

  template <int kRoundBytes>
  void fill(u32 ring, u32 first_step) const {
    // Cheap chunks wait for memory all at once. The code of the others is too long to repeat.
    constexpr int kAtOnce = Source::kIsCheap ? stages_at_once() : 1;
    arguments_.clock->restart();
#pragma unroll 1
    for (int first = 0; first < kFilled; first += kAtOnce) {
      Chunks chunks[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) chunks[i] = compute(first_step + (first + i) * Tile::kTeams);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) store(ring + (first + i) * kRoundBytes, chunks[i]);
    }
    arguments_.clock->lap(0);
  }

  void copy(u32 stage, u32 step) const {
    if constexpr (kRounds > kFilled) {
      arguments_.clock->lap(1);
      store(stage, compute(step));
      arguments_.clock->lap(0);
    }
  }

 private:
  struct Chunks {
    Vector<u32, 4> of_row[kCount];
  };

  /// As many as registers hold, and that divide those to fill.
  static constexpr int stages_at_once() {
    int stages = kFilled;
    while (stages > 1 && (stages * kCount > 12 || kFilled % stages != 0)) --stages;
    return stages;
  }

  /// Generated code is simplified for indices in range, and gets no others.
  Chunks compute(u32 step) const {
    const u32 chunk = step * 8 + thread_ % kAcross;
    Chunks chunks;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const u32 row = min(first_row_ + thread_ / kAcross + i * kRowsApart, arguments_.rows - 1);
      const auto computed = arguments_.source.chunk_at(row, min(chunk, Source::kChunks - 1U));
#pragma unroll
      for (int word = 0; word < 4; ++word)
        chunks.of_row[i].words[word] = chunk < Source::kChunks ? bit_cast<u32>(computed.words[word]) : 0;
    }
    return chunks;
  }

  void store(u32 stage, const Chunks& chunks) const {
    u32* words = reinterpret_cast<u32*>(dynamic_shared() + (stage - shared_address(dynamic_shared())));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const u32 line = thread_ / kAcross + i * kRowsApart;
      if (Tile::kRows % kRowsApart != 0 && line >= Tile::kRows) continue;
#pragma unroll
      for (int skipped = 0; skipped < 8; skipped += kAcross) {
        store_vector(words, stage_offset<false>(line, (skipped + thread_ % kAcross) * 16) / 4,
                     skipped == 0 ? chunks.of_row[i] : Vector<u32, 4>{});
      }
    }
  }

  const Arguments& arguments_;
  u32 first_row_;
  u32 thread_;
};

template <class Tile, class Source>
inline constexpr bool kIsComputed<ComputedRows<Tile, Source>> = true;

}  // namespace ferrule::sm80
