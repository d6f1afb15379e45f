// The shapes that the mma.sync kernel can take, and a model of their speed.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/ampere_problem.h"
#include "cuda/matrix_epilogue.h"

namespace ferrule::cuda {

struct AmpereTactic {
  int rows = 64;
  int columns = 64;
  /// One warp's part of the tile.
  int warp_rows = 32;
  int warp_columns = 32;
  /// Sets of warps that share the tile's depth.
  int teams = 1;
  int stages = 2;
  /// Whether the epilogue's inputs are loaded into registers before the main loop.
  bool loads_early = false;
  /// The most blocks on a multiprocessor that leave each thread the registers it needs.
  int resident_by_registers = 1;

  int team_threads() const { return rows / warp_rows * (columns / warp_columns) * 32; }
  int threads() const { return teams * team_threads(); }
  /// A problem of few rounds uses only as many stages.
  int shared_bytes(const AmpereProblem& problem) const;
  std::string name() const;
};

/// Every tactic that fits the chip and makes sense at these sizes, the most promising first.
std::vector<AmpereTactic> ampere_tactics(const AmpereProblem& problem, const MatrixEpilogue& epilogue,
                                         const Target& target, std::span<const int64_t> symbols);

}  // namespace ferrule::cuda
