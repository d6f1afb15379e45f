// The constants that chained products' epilogues need for each column. They stay in shared memory throughout.
#pragma once

#include "sm90.cuh"

namespace ferrule::sm90 {

/// Stands for a product that a chain lacks.
struct NoProduct {
  static constexpr int kColumns = 0, kSteps = 0, kDepth = 64, kAllDepth = 1;
  struct Epilogue {
    struct PerColumn {};
  };
  struct Rows {
    Rows(Epilogue /*epilogue*/, int /*warp_row*/, int /*rows*/, bool /*stores*/) {}
  };
};

template <class Chain>
struct ChainedEpilogues {
  typename Chain::Head::Epilogue head;
  typename Chain::Shortcut::Epilogue shortcut;
  typename Chain::Middle::Epilogue middle;
  typename Chain::Tail::Epilogue tail;
};

/// For a block that takes `kChunks` chunks.
template <class Chain, int kChunks>
class ChainedConstants {
  using Head = typename Chain::Head;
  using Shortcut = typename Chain::Shortcut;
  using Middle = typename Chain::Middle;
  using Tail = typename Chain::Tail;
  template <class Tile>
  using PerColumn = typename Tile::Epilogue::PerColumn;
  template <class Tile>
  static constexpr int kTileBytes = Tile::kColumns / 8 * sizeof(PerColumn<Tile>);
  static constexpr int kMiddleAt = kTileBytes<Head> + kChunks * kTileBytes<Shortcut>;
  static constexpr int kTailAt = kMiddleAt + kChunks * kTileBytes<Middle>;
  static constexpr int kThreads = 128 * Chain::kGroups;

 public:
  static constexpr int kBytes = kTailAt + kTileBytes<Tail>;

  explicit ChainedConstants(char* shared) : shared_(shared) {}

  PerColumn<Head>* head() const { return at<Head>(0, 0); }
  PerColumn<Shortcut>* shortcut(int chunk) const { return at<Shortcut>(kTileBytes<Head>, chunk); }
  PerColumn<Middle>* middle(int chunk) const { return at<Middle>(kMiddleAt, chunk); }
  PerColumn<Tail>* tail() const { return at<Tail>(kTailAt, 0); }

  /// All consumers call it, and wait for each other.
  void fetch(const ChainedEpilogues<Chain>& epilogues, int first_chunk) const {
    fetch_tiles<Middle>(middle(0), epilogues.middle, first_chunk, kChunks, 0);
    fetch_tiles<Head>(head(), epilogues.head, 0, 1, 32);
    fetch_tiles<Tail>(tail(), epilogues.tail, 0, 1, 64);
    fetch_tiles<Shortcut>(shortcut(0), epilogues.shortcut, first_chunk, kChunks, 96);
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }

 private:
  template <class Tile>
  PerColumn<Tile>* at(int offset, int chunk) const {
    return reinterpret_cast<PerColumn<Tile>*>(shared_ + offset + chunk * kTileBytes<Tile>);
  }

  /// Each product begins with other threads, so that their loads are under way together.
  template <class Tile>
  static void fetch_tiles(PerColumn<Tile>* to, const typename Tile::Epilogue& epilogue, int first, int count,
                          int shift) {
    if constexpr (Tile::kColumns > 0) {
#pragma unroll 1
      for (int own = (threadIdx.x + shift) % kThreads; own < count * Tile::kColumns / 8; own += kThreads) {
        const int octet = first * Tile::kColumns / 8 + own;
        PerColumn<Tile> fetched = {};
        if (octet * 8 < Tile::kAllColumns) fetched = epilogue.load_columns(octet);
        to[own] = fetched;
      }
    }
  }

  char* shared_;
};

}  // namespace ferrule::sm90
