#include "cuda/hopper_tactics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/weights.h"

namespace ferrule::cuda {
namespace {

constexpr int kSharedBytesPerMultiprocessor = 228 << 10;
constexpr int kSharedBytesReservedPerBlock = 1 << 10;
constexpr int kBarrierBytes = 512;
constexpr int kMostStages = 12;
constexpr int kMostResident = 4;
/// What a consumer thread needs besides its sums and early loads.
constexpr int kSpareRegisters = 32;
/// A bias, an addend and a clamp need no more than those.
constexpr int kPlainOperations = 4;

int64_t tiles_along(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

int sums_per_thread(const HopperTactic& tactic) { return tactic.blocks * tactic.columns / 2; }

int early_registers(const HopperTactic& tactic, const MatrixEpilogue& epilogue) {
  return sums_per_thread(tactic) / 8 * epilogue.element_bytes / 4;
}

/// For what is kept of each row, and for the columns' constants beyond a bias.
int held_registers(const HopperTactic& tactic, const MatrixEpilogue& epilogue) {
  const int held = 2 * epilogue.row_values * tactic.blocks + std::max(epilogue.column_bytes - 32, 0) / 4;
  // An earlier product's results come when the constants have gone to shared memory.
  const int results = tactic.held_bytes > 0 ? sums_per_thread(tactic) * tactic.held_bytes / 4 + 16 : 0;
  return std::max(held > 0 ? held + 8 : 0, results) + (epilogue.summed_span > 0 ? 4 * tactic.blocks + 4 : 0);
}

/// Nine warps leave a thread 168 registers, and thirteen 128.
bool needs_more_registers(const HopperTactic& tactic, const MatrixEpilogue& epilogue) {
  // Two blocks hold the inputs of four octets at once.
  int inputs = tactic.blocks == 2 && tactic.stagings == 0 ? epilogue.element_bytes : 0;
  if (tactic.loads_early(epilogue)) inputs = early_registers(tactic, epilogue);
  return tactic.groups > 1 && sums_per_thread(tactic) + inputs + held_registers(tactic, epilogue) +
                                      kSpareRegisters + (epilogue.sums_integers ? 8 : 0) >
                                  (tactic.groups == 2 ? 168 : 128);
}

/// Adds the tactic at each residency, with as many stages as fit.
void add_residencies(std::vector<HopperTactic>& tactics, HopperTactic tactic, const MatrixProblem& problem,
                     const MatrixEpilogue& epilogue, int64_t rows, const Target& target) {
  const int64_t blocks =
      tiles_along(rows, tactic.rows()) * tiles_along(problem.columns, tactic.columns) * tactic.splits;
  const int64_t turns = tiles_along(blocks, target.multiprocessors);
  if (tactic.ping_pong && turns < 2) return;
  if (tactic.splits > 1 && (turns > 2 || problem.depth_steps < 2 * int64_t{tactic.splits})) return;
  const int64_t steps = tiles_along(problem.depth_steps, tactic.splits);
  // One block more than the grid needs leaves room for the next kernel to start.
  const int64_t most = std::min<int64_t>(tactic.resident_by_registers(epilogue), turns + 1);
  int previous_stages = 0;
  for (tactic.resident = 1; tactic.resident <= most; ++tactic.resident) {
    const int64_t rounds = tiles_along(turns, tactic.resident);
    if ((tactic.splits > 1 && rounds > 1) || (tactic.stagings > 1 && rounds == 1)) continue;
    tactic.stages = 0;
    const int room = shared_bytes_for_each(tactic.resident) - tactic.shared_bytes(epilogue);
    // A stage is let go only when the next has been started on, so two are the least that can make progress.
    const int64_t useful = std::clamp<int64_t>(steps * rounds, 2, kMostStages);
    tactic.stages =
        static_cast<int>(std::min<int64_t>(room / ((tactic.rows() + tactic.columns) * kDepthBytes), useful));
    const bool repeats_previous = tactic.stages == previous_stages && tactic.resident > turns;
    if (tactic.stages >= (steps > 4 ? 3 : 2) && !repeats_previous) tactics.push_back(tactic);
    previous_stages = tactic.stages;
  }
}

}  // namespace

// The constants are a fit to some 8,000 timings on an H100.
double estimated_cycles(const HopperTactic& tactic, const MatrixProblem& problem,
                        const MatrixEpilogue& epilogue, int64_t rows, const Target& target) {
  const double tile_rows = tactic.rows();
  const double tile_columns = tactic.columns;
  const auto blocks =
      static_cast<double>(tiles_along(rows, int64_t{tactic.rows()} * tactic.sharers) * tactic.sharers *
                          tiles_along(problem.columns, tactic.columns) * tactic.splits);
  // A large cluster cannot straddle two groups of multiprocessors, which leaves some idle.
  const double turns =
      std::ceil(blocks / (target.multiprocessors * (tactic.splits > 2 ? 10.0 / 11 : 1)) - 1e-9);
  const double together = std::min<double>(turns, tactic.resident);
  const double overlapping = tactic.ping_pong ? 2 * together : together;
  const auto steps = static_cast<double>(tiles_along(problem.depth_steps, tactic.splits));

  const double multiplying =
      tile_rows / 64 * std::max(2 * tile_columns, 64 + tile_columns) * problem.parts_per_step / 4;
  const double loading = (tile_rows + tile_columns) * kDepthBytes / 160 *
                         (1 + 2.1 * std::min(blocks / target.multiprocessors, 1.0));
  const double waiting =
      steps * turns > tactic.stages * together ? 670 / ((tactic.stages - 1) * together) : 0;
  // The slowest of these decides, but they never overlap perfectly.
  double blend = 0;
  for (const double cycles : {multiplying, loading, waiting, 150 / together}) blend += std::pow(cycles, 4);
  const double main_loop = steps * std::pow(blend, 0.25);

  const double own_columns = tactic.blocks * tile_columns;
  double finishing = own_columns * (1 + 2.3 * (tactic.ping_pong ? 1 : tactic.groups)) *
                     (1 + 0.28 * epilogue.operations) * (tactic.stagings > 0 ? 1.2 : 1.15) / tactic.splits;
  if (epilogue.element_bytes > 0 && tactic.stagings == 0 && !tactic.loads_early(epilogue))
    finishing += 12 * own_columns;
  if (tactic.sharers > 1) finishing += 300;
  if (tactic.splits > 1) finishing += 250 + 0.19 * tile_rows * tile_columns;
  // Tiles in flight together hide each other's epilogues, all but the last.
  const double sharing = tactic.sharers > 1 ? 1.05 : 1;
  return turns * (main_loop * sharing + finishing / overlapping / overlapping) +
         2 * finishing * (1 - 1 / overlapping);
}

int shared_bytes_for_each(int resident) {
  return kSharedBytesPerMultiprocessor / resident - kSharedBytesReservedPerBlock;
}

bool HopperTactic::loads_early(const MatrixEpilogue& epilogue) const {
  return stagings == 0 && sums_per_thread(*this) + early_registers(*this, epilogue) <= 96;
}

int HopperTactic::resident_by_registers(const MatrixEpilogue& epilogue) const {
  if (trades_registers) return 1;
  // A float32 addend of one span does not fit in the spare registers.
  const int wide_inputs = stagings == 0 && epilogue.element_bytes > 16 ? blocks * epilogue.element_bytes : 0;
  // Each quarter of a multiprocessor has 512 registers for a lane, and holds whole warps.
  const int registers = sums_per_thread(*this) +
                        (loads_early(epilogue) ? early_registers(*this, epilogue) : wide_inputs) +
                        kSpareRegisters + held_registers(*this, epilogue) +
                        (splits > 1 || epilogue.operations > kPlainOperations ? 24 : 0);
  return std::clamp(512 / std::max(registers, 64) * 4 / (threads() / 32), 1, kMostResident);
}

int HopperTactic::shared_bytes(const MatrixEpilogue& epilogue) const {
  constexpr int kPartialBytes = 1024;
  const int partials =
      static_cast<int>(tiles_along(rows() * columns * 4 / kPartialBytes, splits)) * (splits - 1);
  // Each warp stages boxes of 16 rows of 128 bytes: its whole part of a tile for an addend, and else two.
  const int boxes = stagings > 0 ? blocks * columns / epilogue.result.value().box[0] : 0;
  const int staged = stagings * (epilogue.addend ? boxes : std::min(boxes, 2)) * 4 * groups * 16 * 128;
  return partials * kPartialBytes + staged + stages * (rows() + columns) * kDepthBytes +
         4 * groups * columns / 8 * epilogue.column_bytes + kBarrierBytes;
}

Expr HopperTactic::tiles(const MatrixProblem& problem) const {
  return ceil_div(problem.rows, rows() * sharers) * ceil_div(problem.columns, columns);
}

std::string HopperTactic::name() const {
  std::string text =
      fmt::format("wgmma {}x{} groups {} stages {} resident {}", rows(), columns, groups, stages, resident);
  if (ping_pong) text += " ping-pong";
  if (sharers > 1) text += " multicast";
  if (splits > 1) text += fmt::format(" split {}", splits);
  if (stagings > 0) text += fmt::format(" staged {}", stagings);
  return text;
}

std::vector<HopperTactic> hopper_tactics(const MatrixProblem& problem, const HopperEpilogues& epilogues,
                                         int64_t rows, const Target& target) {
  std::vector<HopperTactic> tactics;
  const auto add = [&](HopperTactic tactic) {
    if (tactic.groups == 1 && sums_per_thread(tactic) > 128) return;
    // Results that are held come from whole sums, and need room beside the next.
    tactic.held_bytes = problem.held_bytes;
    const int most_held = tactic.groups > 2 ? 120 : 192;
    if (tactic.held_bytes > 0 &&
        (tactic.splits > 1 || sums_per_thread(tactic) * (4 + tactic.held_bytes) / 4 > most_held))
      return;
    // Blocks that share a tile's depth deal out its columns in 32s.
    const int span = epilogues.direct.summed_span;
    if (span > 0 && (tactic.columns % span != 0 || (tactic.splits > 1 && span > 32))) return;
    tactic.trades_registers = needs_more_registers(tactic, epilogues.of(tactic));
    add_residencies(tactics, tactic, problem, epilogues.of(tactic), rows, target);
    // Multicast pays where wide tiles of weights stream from the cache into the whole chip.
    const int64_t tiles = tiles_along(rows, tactic.rows()) * tiles_along(problem.columns, tactic.columns);
    if (tactic.splits > 1 || tactic.columns < 128 || problem.depth_steps < 8 ||
        2 * tiles < target.multiprocessors)
      return;
    tactic.sharers = 2;
    add_residencies(tactics, tactic, problem, epilogues.of(tactic), rows, target);
  };
  for (const auto& [groups, blocks] : {std::pair{1, 1}, {2, 1}, {1, 2}, {3, 1}, {2, 2}}) {
    for (const int columns : {32, 64, 96, 128, 192, 256}) {
      const HopperTactic tile{groups, blocks, columns};
      const bool overhangs =
          (tile.rows() > 64 && tile.rows() - 64 >= rows) ||
          (columns > 32 && tiles_along(problem.columns, columns) * columns >= problem.columns * 5 / 4 + 24);
      if (overhangs || sums_per_thread(tile) > (groups > 2 ? 96 : 192) || (columns < 64 && tile.rows() > 128))
        continue;
      add(tile);
      const bool can_stage = epilogues.staged && columns % epilogues.staged->result.value().box[0] == 0;
      for (const int stagings : {1, 2}) {
        if (can_stage) add({groups, blocks, columns, 1, stagings});
      }
      for (const int stagings : {0, 1}) {
        if (groups > 1 || columns < 64 || (stagings > 0 && !can_stage)) continue;
        add({.groups = 2, .blocks = blocks, .columns = columns, .stagings = stagings, .ping_pong = true});
      }
      for (const int splits : {2, 3, 4, 6, 8}) {
        if (blocks == 1 && groups <= 2 && columns <= 128) add({groups, blocks, columns, splits});
      }
    }
  }
  std::vector<std::pair<double, HopperTactic>> ranked;
  ranked.reserve(tactics.size());
  for (const HopperTactic& tactic : tactics)
    ranked.emplace_back(estimated_cycles(tactic, problem, epilogues.of(tactic), rows, target), tactic);
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::ranges::transform(ranked, tactics.begin(), [](const auto& entry) { return entry.second; });
  return tactics;
}

}  // namespace ferrule::cuda
