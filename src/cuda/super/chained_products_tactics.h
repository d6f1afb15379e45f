// The shapes that the kernel of chained products can take, and a model of their speed.
#pragma once

#include "cuda/super/chained_products_problem.h"

namespace ferrule::cuda {

struct ChainedTactic {
  static constexpr int kBarrierBytes = 896;

  /// Consumer warp groups, of 64 rows each.
  int groups = 1;
  /// Blocks in a cluster that share a tile's chunks.
  int splits = 1;
  /// Blocks that are meant to share a multiprocessor.
  int resident = 1;
  /// Whether the head loads its pixels once, with their neighbours, rather than for each tap.
  bool has_halo = false;
  /// Of each warp, for the middle's addend and result.
  int boxes = 0;
  int stages = 0;
  bool prefetches_addend = false;
  /// The model's estimate.
  double cycles = 0;

  int rows() const { return 64 * groups; }
  /// With several groups the producer has a whole one, which gives up its registers.
  int threads() const { return 128 * groups + (groups > 1 ? 128 : 32); }
  int producer_registers() const { return groups == 2 ? 24 : 32; }
  int consumer_registers() const;
  /// The copy engine's boxes that make up the halo's height, and the rows of each.
  std::pair<int, int> halo_pieces(const ChainedProducts& chain) const;
  /// Whether the tail's weights have stages of their own, which makes all stages smaller.
  bool tail_is_apart(const ChainedProducts& chain) const;
  /// The stages that a tile takes.
  int64_t items(const ChainedProducts& chain) const;
  int stage_bytes(const ChainedProducts& chain) const;
  int shared_bytes(const ChainedProducts& chain) const;
  std::string name() const;
};

/// Every tactic that fits and makes sense for this many rows.
std::vector<ChainedTactic> chained_tactics(const ChainedProducts& chain, int64_t rows, const Target& target);

/// What the same model expects of a launch for each step.
double cycles_apart(const ChainedProducts& chain, int64_t rows, const Target& target);

}  // namespace ferrule::cuda
