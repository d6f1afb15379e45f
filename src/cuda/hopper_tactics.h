// The shapes that Hopper's matrix kernel can take, and a model of their speed.
#pragma once

#include <string>
#include <vector>

#include "cuda/matrix_epilogue.h"

namespace ferrule::cuda {

struct HopperTactic {
  /// Consumer warp groups, and the blocks of 64 rows that each takes.
  int groups = 1;
  int blocks = 1;
  int columns = 64;
  /// Blocks in a cluster that share a tile's depth.
  int splits = 1;
  /// Buffers through which results leave; with 0 they leave from registers.
  int stagings = 0;
  int stages = 0;
  /// Blocks that are meant to share a multiprocessor.
  int resident = 1;

  /// Two groups take whole tiles in turn.
  bool ping_pong = false;
  /// Blocks in a cluster that share their weights by multicast.
  int sharers = 1;
  /// The producer is a whole warp group, which gives its registers to the consumers.
  bool trades_registers = false;
  /// As in MatrixProblem.
  int held_bytes = 0;

  int rows() const { return 64 * (ping_pong ? 1 : groups) * blocks; }
  int threads() const { return 128 * groups + (trades_registers ? 128 : 32); }
  /// Whether the epilogue's inputs are loaded into registers before the main loop.
  bool loads_early(const MatrixEpilogue& epilogue) const;
  /// The most blocks on a multiprocessor that leave each thread the registers it needs.
  int resident_by_registers(const MatrixEpilogue& epilogue) const;
  int shared_bytes(const MatrixEpilogue& epilogue) const;
  /// Those that share their weights count as one.
  Expr tiles(const MatrixProblem& problem) const;
  std::string name() const;
};

struct HopperEpilogues {
  MatrixEpilogue direct;
  std::optional<MatrixEpilogue> staged;

  const MatrixEpilogue& of(const HopperTactic& tactic) const {
    return tactic.stagings > 0 && staged ? *staged : direct;
  }
};

/// The shared memory that each of so many blocks on a multiprocessor can have.
int shared_bytes_for_each(int resident);

/// In cycles of one multiprocessor, without what all tactics pay alike.
double estimated_cycles(const HopperTactic& tactic, const MatrixProblem& problem,
                        const MatrixEpilogue& epilogue, int64_t rows, const Target& target);

/// Every legal tactic that makes sense for this many rows, the most promising first.
std::vector<HopperTactic> hopper_tactics(const MatrixProblem& problem, const HopperEpilogues& epilogues,
                                         int64_t rows, const Target& target);

}  // namespace ferrule::cuda
