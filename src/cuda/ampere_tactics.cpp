#include "cuda/ampere_tactics.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cuda/chips.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// Tile, warp's part, and the most teams.
constexpr std::array<AmpereTactic, 15> kTileShapes = {{{16, 32, 16, 32, 8},
                                                       {32, 32, 16, 32, 4},
                                                       {16, 64, 16, 32, 4},
                                                       {32, 64, 16, 32, 2},
                                                       {32, 64, 32, 32, 4},
                                                       {64, 32, 16, 32, 2},
                                                       {64, 64, 16, 32, 1},
                                                       {64, 64, 32, 32, 2},
                                                       {128, 32, 32, 32, 1},
                                                       {128, 64, 32, 32, 1},
                                                       {128, 64, 64, 32, 1},
                                                       {64, 128, 32, 64, 1},
                                                       {128, 128, 64, 32, 1},
                                                       {128, 128, 64, 64, 1},
                                                       {256, 128, 64, 64, 1}}};
constexpr int kDeepestRing = 6;
constexpr int kMostBlocksTogether = 4;
constexpr int kRegistersPerThread = 255;
/// Longer code would outgrow the instruction cache.
constexpr int kMostComputingInstructions = 3200;
/// From a request to the arrival of data that no cache may hold.
constexpr double kLatencyCycles = 900;

int round_bytes(const AmpereTactic& tactic) {
  return tactic.teams * (tactic.rows + tactic.columns) * kDepthBytes;
}

/// The instructions with which a thread copies one step.
int copies_per_thread(const AmpereTactic& tactic, const AmpereProblem& problem) {
  return (tactic.rows * kDepthBytes / problem.input.piece_bytes +
          tactic.columns * kDepthBytes / problem.weights.piece_bytes) /
         tactic.team_threads();
}

/// The instructions with which a thread computes its share of one step, if the input is computed.
int computing_per_thread(const AmpereTactic& tactic, const AmpereProblem& problem) {
  return problem.input.chunk_instructions * tactic.rows * 8 / tactic.team_threads();
}

/// False if a thread cannot have as many as it needs.
bool budget_registers(AmpereTactic& tactic, const AmpereProblem& problem, const MatrixEpilogue& epilogue) {
  const int sums = tactic.warp_rows * tactic.warp_columns / 32;
  const int fragments = (tactic.warp_rows + tactic.warp_columns) / 2;
  const auto addresses = [&](const AmpereOperand& operand, int lines) {
    const int pieces = lines * kDepthBytes / operand.piece_bytes / tactic.team_threads();
    return operand.source.empty() ? 0 : 16 + 4 * std::min(pieces, 8);
  };
  int registers = sums + fragments + 36 + 3 * tactic.rows * 8 / tactic.team_threads() +
                  addresses(problem.input, tactic.rows) + addresses(problem.weights, tactic.columns);
  registers += std::min(problem.input.chunk_instructions / 5, 48);
  const int octets = std::max(sums / 8 / tactic.teams, 1);
  const int early = (octets * epilogue.element_bytes + tactic.warp_columns / 32 * epilogue.column_bytes) / 4;
  tactic.loads_early = registers + early <= 208;
  if (tactic.loads_early) registers += early;
  // Each quarter of a multiprocessor has 512 registers for a lane, and holds whole warps.
  tactic.resident_by_registers =
      std::min(512 / ((registers + 15) / 8 * 8) * 4 / (tactic.threads() / 32), kMostBlocksTogether);
  tactic.resident_by_registers = std::max(tactic.resident_by_registers, 1);
  return registers <= kRegistersPerThread;
}

class TacticRanker {
 public:
  TacticRanker(const AmpereProblem& problem, const Target& target, std::span<const int64_t> symbols)
      : problem_(problem),
        chip_(chip_of(target.architecture)),
        multiprocessors_(target.multiprocessors),
        batches_(size_at(problem.batches, symbols)),
        rows_(size_at(problem.rows, symbols)),
        columns_(size_at(problem.result.columns, symbols)),
        steps_(size_at(problem.depth_steps, symbols)) {}

  /// Adds the tile with as many stages as fit, for each number of blocks that might share a multiprocessor.
  void add(AmpereTactic tactic) {
    const bool overhangs = (tactic.rows > 16 && tactic.rows >= 2 * rows_) ||
                           (tactic.columns > 32 && tactic.columns >= 2 * columns_);
    if (overhangs || (tactic.teams > 1 && (steps_ < tactic.teams || turns(tactic) > 8))) return;
    if (computing_per_thread(tactic, problem_) > kMostComputingInstructions) return;
    double previous = 0;
    for (int resident = 1; resident <= std::min<double>(tactic.resident_by_registers, turns(tactic));
         ++resident) {
      tactic.stages = std::min(chip_.shared_bytes_per_block(resident) / round_bytes(tactic), kDeepestRing);
      const double used = std::min<double>(tactic.stages, rounds(tactic));
      if (tactic.stages < 2 || used == previous) continue;
      previous = used;
      if (tactic.shared_bytes(problem_) <= chip_.shared_bytes_per_block())
        ranked_.emplace_back(estimated_cycles(tactic), tactic);
    }
  }

  std::vector<AmpereTactic> best_first() {
    std::ranges::stable_sort(ranked_, {}, [](const auto& entry) { return entry.first; });
    std::vector<AmpereTactic> tactics(ranked_.size());
    std::ranges::transform(ranked_, tactics.begin(), [](const auto& entry) { return entry.second; });
    return tactics;
  }

 private:
  static double size_at(const Expr& size, std::span<const int64_t> symbols) {
    return static_cast<double>(std::max<int64_t>(evaluate(size, symbols), 1));
  }

  double rounds(const AmpereTactic& tactic) const { return std::ceil(steps_ / tactic.teams); }

  /// The blocks that the busiest multiprocessor runs.
  double turns(const AmpereTactic& tactic) const {
    return std::ceil(batches_ * std::ceil(rows_ / tactic.rows) * std::ceil(columns_ / tactic.columns) /
                     multiprocessors_);
  }

  /// A multiprocessor is bound either by its busiest unit, or by one block's own chain of waits.
  double estimated_cycles(const AmpereTactic& tactic) const {
    const double warps = tactic.threads() / 32.0;
    const double warp_products = 64.0 * tactic.warp_rows * tactic.warp_columns / chip_.products_per_cycle;
    const double copies = copies_per_thread(tactic, problem_);
    const double shared_traffic = warps * (tactic.warp_rows + tactic.warp_columns) +
                                  std::max(round_bytes(tactic) / 128.0, 4 * warps * copies);
    const double computing = computing_per_thread(tactic, problem_);
    const double busy =
        std::max({warps * warp_products, shared_traffic, round_bytes(tactic) / 40.0}) + warps * computing / 4;
    const double waiting = rounds(tactic) > tactic.stages ? kLatencyCycles / (tactic.stages - 1) : 0;
    const double alone = std::max({busy, 100 + 4 * warp_products + 12 * copies + 3 * computing, waiting}) +
                         (computing > 0 ? kLatencyCycles / 2 : 0);
    const double octets = tactic.rows * tactic.columns / 8.0 / tactic.threads();
    const double ends = kLatencyCycles * (tactic.loads_early ? 1.5 : 2.5) + 60 * std::max(octets, 1.0) +
                        (tactic.teams > 1 ? 150 : 0);

    const int by_memory = chip_.shared_bytes_per_multiprocessor / (tactic.shared_bytes(problem_) + 1024);
    const double waves = std::ceil(turns(tactic) / std::min(by_memory, tactic.resident_by_registers));
    const double bound_by_units = turns(tactic) * rounds(tactic) * busy + ends;
    const double bound_by_waits = waves * (rounds(tactic) * alone + ends);
    return std::max(bound_by_units, bound_by_waits) + 0.25 * std::min(bound_by_units, bound_by_waits);
  }

  const AmpereProblem& problem_;
  Chip chip_;
  double multiprocessors_;
  double batches_;
  double rows_;
  double columns_;
  double steps_;
  std::vector<std::pair<double, AmpereTactic>> ranked_;
};

}  // namespace

int AmpereTactic::shared_bytes(const AmpereProblem& problem) const {
  const int64_t used = std::clamp<int64_t>(ceil_div(problem.depth_steps, teams).bounds().max, 1, stages);
  const bool exchanges_sums = teams > 1 || problem.weights.is_transposed;
  return std::max(static_cast<int>(used) * round_bytes(*this),
                  exchanges_sums ? teams * rows * (columns + 4) * 4 : 0);
}

std::string AmpereTactic::name() const {
  return fmt::format("mma {}x{} warps {} stages {}{}", rows, columns, threads() / 32, stages,
                     teams > 1 ? fmt::format(" split {}", teams) : "");
}

std::vector<AmpereTactic> ampere_tactics(const AmpereProblem& problem, const MatrixEpilogue& epilogue,
                                         const Target& target, std::span<const int64_t> symbols) {
  TacticRanker ranker(problem, target, symbols);
  for (const AmpereTactic& shape : kTileShapes) {
    AmpereTactic tactic = shape;
    for (tactic.teams = 1; tactic.teams <= shape.teams; tactic.teams *= 2) {
      if (budget_registers(tactic, problem, epilogue)) ranker.add(tactic);
    }
  }
  return ranker.best_first();
}

}  // namespace ferrule::cuda
