#include "cuda/super/chained_products_tactics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "cuda/hopper_tactics.h"
#include "cuda/weights.h"

namespace ferrule::cuda {
namespace {

constexpr int kMostChainedStages = 22;
constexpr int kWarpBoxBytes = 16 * kDepthBytes;
/// From the end of one kernel to the end of the next, if that has next to nothing to do.
constexpr double kDependentStepCycles = 3200;
/// For one multiprocessor, when all stream and when there are few tiles.
constexpr double kCacheBytesPerCycle = 48;
constexpr double kIdleCacheBytesPerCycle = 64;
/// For the whole chip.
constexpr double kMemoryBytesPerCycle = 2000;
constexpr double kCachedBytes = 24 << 20;

int64_t pieces_in(int64_t size, int64_t part) { return (size + part - 1) / part; }

/// These two count a stage's lines of 128 bytes.
int chunk_lines(const ChainedProduct& product) {
  return static_cast<int>(product.problem.depth_steps) * product.tile_columns;
}

int input_lines(const ChainedTactic& tactic, const ChainedProducts& chain) {
  const int head = chain.head ? chain.head->tile_columns : 0;
  return tactic.has_halo ? std::max(head, chain.shortcut ? tactic.rows() : 0) : tactic.rows() + head;
}

int chained_registers(const ChainedTactic& tactic, const ChainedProducts& chain) {
  constexpr int kChunkWords = 16;
  const auto spare = [](const ChainedProduct& product) {
    return 20 + product.epilogue.column_bytes / 4 + 2 * product.epilogue.row_values +
           product.epilogue.element_bytes / 4 + (product.epilogue.operations > 12 ? 8 : 0);
  };
  const auto held = [](const ChainedProduct& product) {
    return static_cast<int>(pieces_in(product.depth(), kColumnSpan)) * 4 * size_of(product.problem.dtype);
  };
  const int input = held(chain.middle) + (chain.shortcut ? held(*chain.shortcut) : 0);
  return std::max(
      chain.head ? chain.head->tile_columns / 2 + spare(*chain.head) + (tactic.has_halo ? 32 : 16) : 0,
      input + chain.middle.tile_columns / 2 + kChunkWords + spare(chain.middle) +
          (chain.tail ? chain.tail->tile_columns / 2 : 0));
}

/// What one product asks of a multiprocessor for 64 rows.
struct ProductWork {
  double multiplying = 0;
  double finishing = 0;
  double weight_bytes = 0;
  /// These come from memory or go there, unless they fit the cache.
  double input_bytes = 0;
  double addend_bytes = 0;
  double result_bytes = 0;
};

ProductWork work_of(const ChainedProduct& product) {
  const MatrixProblem& problem = product.problem;
  const auto columns =
      static_cast<double>(pieces_in(problem.columns, product.tile_columns) * product.tile_columns);
  const auto steps = static_cast<double>(problem.depth_steps);
  const int element = size_of(problem.dtype);
  return {.multiplying = steps * problem.parts_per_step * columns / 2,
          .finishing = columns / 2 * (3 + product.epilogue.operations),
          .weight_bytes = steps * columns * kDepthBytes,
          .input_bytes = 64.0 * static_cast<double>(product.depth()) * element,
          .addend_bytes =
              64 * columns * (product.epilogue.addend ? element : product.epilogue.element_bytes / 8.0),
          .result_bytes = 64 * columns * element};
}

/// The slowest decides, but they never overlap perfectly.
double blended(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double cycles : limits) sum += std::pow(cycles, 4);
  return std::pow(sum, 0.25);
}

double memory_cycles(double bytes_of_64_rows, int64_t rows) {
  const double bytes = bytes_of_64_rows * static_cast<double>(rows) / 64;
  return bytes / kMemoryBytesPerCycle / (bytes > kCachedBytes ? 1 : 2);
}

double chained_cycles(const ChainedTactic& tactic, const ChainedProducts& chain, int64_t rows,
                      const Target& target) {
  const double chunks = static_cast<double>(chain.chunks()) / tactic.splits;
  const auto items = static_cast<double>(tactic.items(chain));
  double multiplying = 0;
  double finishing = 0;
  double loading = 0;
  double traffic = 0;
  for (const ChainedProduct* product : chain.all()) {
    const ProductWork work = work_of(*product);
    const double share = chain.is_head(*product) ? 1 : 1.0 / tactic.splits;
    const bool loads_input = product == &chain.first() || product == chain.second();
    const double addend_bytes = product == &chain.middle && chain.shortcut ? 0 : work.addend_bytes;
    multiplying += share * work.multiplying;
    // Its own loads and stores hold up a warp, which has nothing else to do meanwhile.
    const bool is_direct =
        product->position < chain.middle.position && (product->is_written || addend_bytes > 0);
    finishing += share * work.finishing * (is_direct ? 4 : 1);
    const int64_t loaded_rows =
        product == &chain.first() && tactic.has_halo
            ? product->problem.steps_per_tap * (tactic.rows() + chain.sliding.value().reach)
            : product->problem.depth_steps * tactic.rows();
    loading += share * (work.weight_bytes + tactic.groups * addend_bytes) +
               (loads_input ? static_cast<double>(loaded_rows) * kDepthBytes : 0);
    traffic +=
        addend_bytes + (loads_input ? work.input_bytes : 0) + (product->is_written ? work.result_bytes : 0);
  }
  const auto turns =
      static_cast<double>(pieces_in(pieces_in(rows, tactic.rows()) * tactic.splits,
                                    target.multiprocessors * (tactic.splits > 2 ? 10 : 11) / 11));
  const double together = std::min<double>(turns, tactic.resident);
  const double one_group =
      multiplying + 1.5 * finishing + 200 * chunks + 300 +
      (tactic.has_halo ? 130 * static_cast<double>(chain.first().problem.depth_steps) : 0);
  const double waiting = items * 800 / (tactic.stages - 1) / together;
  const double fetching =
      chain.loads_addend() ? chunks * (tactic.prefetches_addend ? 1500 : 1800) / (tactic.boxes - 1) / together
                           : 0;
  const double tile =
      blended({tactic.groups * multiplying, tactic.groups * finishing, one_group / together,
               loading / (turns > 1 ? kCacheBytesPerCycle : kIdleCacheBytesPerCycle), waiting, fetching});
  const double joining =
      tactic.splits == 1 ? 0 : 250 + (chain.tail ? 0.19 * tactic.rows() * chain.tail->tile_columns : 0);
  return kDependentStepCycles + blended({turns * (tile + joining), memory_cycles(traffic, rows)});
}

/// Adds the tactic with each number of boxes that is worth a try, and as many stages as then fit.
void add_buffers(std::vector<ChainedTactic>& tactics, ChainedTactic tactic, const ChainedProducts& chain,
                 int64_t rounds) {
  const int64_t chunks = chain.chunks() / tactic.splits;
  const bool loads = chain.loads_addend();
  const int fewest = loads || chain.stages_result ? 2 : 0;
  const int most = loads ? static_cast<int>(std::min<int64_t>(chunks * rounds + 1, 4)) : fewest;
  for (tactic.boxes = rounds == 1 ? std::min(most, 3) : fewest; tactic.boxes <= most; ++tactic.boxes) {
    tactic.stages = 0;
    const int room = shared_bytes_for_each(tactic.resident) - tactic.shared_bytes(chain);
    // A ring that holds all of a tile's weights and nothing else keeps them.
    const int64_t items = tactic.items(chain) * (tactic.has_halo && !chain.shortcut ? 1 : rounds);
    tactic.stages =
        static_cast<int>(std::min<int64_t>({room / tactic.stage_bytes(chain), items, kMostChainedStages}));
    // A stage is let go only when the next has been started on.
    if (tactic.stages < 2) continue;
    tactic.prefetches_addend = false;
    tactics.push_back(tactic);
    tactic.prefetches_addend = true;
    if (loads && chain.head && chunks >= tactic.boxes && rounds > 1) tactics.push_back(tactic);
  }
}

}  // namespace

int ChainedTactic::consumer_registers() const {
  if (groups == 1) return resident == 1 ? 255 : 168;
  // A thread starts with an even share of a lane's 512, in eights.
  return (512 / (groups + 1) / 8 * 8 * (groups + 1) - producer_registers()) / groups / 8 * 8;
}

std::pair<int, int> ChainedTactic::halo_pieces(const ChainedProducts& chain) const {
  constexpr int kTallestBox = 256;
  if (!has_halo) return {0, 0};
  const int64_t height = rows() + chain.sliding.value().reach;
  const int64_t pieces = pieces_in(height, kTallestBox);
  return {static_cast<int>(pieces), static_cast<int>(pieces_in(height, 8 * pieces) * 8)};
}

int64_t ChainedTactic::items(const ChainedProducts& chain) const {
  const ChainedProduct* second = chain.second();
  const int64_t for_chunk = 1 + (chain.shortcut ? 1 : 0) + (tail_is_apart(chain) ? 1 : 0);
  return chain.first().problem.depth_steps + (second != nullptr ? second->problem.depth_steps : 0) +
         chain.chunks() / splits * for_chunk;
}

bool ChainedTactic::tail_is_apart(const ChainedProducts& chain) const {
  return chain.tail && chain.head &&
         chunk_lines(chain.middle) + chain.tail->tile_columns > input_lines(*this, chain);
}

int ChainedTactic::stage_bytes(const ChainedProducts& chain) const {
  const int middle = chunk_lines(chain.middle);
  const int tail = chain.tail ? chain.tail->tile_columns : 0;
  return kDepthBytes * std::max({input_lines(*this, chain), chain.shortcut ? chunk_lines(*chain.shortcut) : 0,
                                 tail_is_apart(chain) ? std::max(middle, tail) : middle + tail});
}

int ChainedTactic::shared_bytes(const ChainedProducts& chain) const {
  const auto [pieces, piece_rows] = halo_pieces(chain);
  const int64_t halo_rows = chain.first().problem.steps_per_tap * pieces * piece_rows;
  // A row of zeros lies among them.
  int constants = has_halo ? kDepthBytes : 0;
  for (const ChainedProduct* product : chain.all()) {
    const int tiles = chain.is_head(*product) || chain.is_tail(*product) ? 1 : chain.chunks() / splits;
    constants += tiles * product->tile_columns / 8 * product->epilogue.column_bytes;
  }
  const int64_t partials =
      chain.tail ? pieces_in(groups * chain.tail->tile_columns / 4, splits) * (splits - 1) : 0;
  return static_cast<int>(partials + halo_rows / 8 + pieces_in(constants + kBarrierBytes, 1024)) * 1024 +
         4 * groups * boxes * kWarpBoxBytes + stages * stage_bytes(chain);
}

std::string ChainedTactic::name() const {
  std::string text = fmt::format("chained wgmma {} rows stages {} resident {}", rows(), stages, resident);
  if (splits > 1) text += fmt::format(" split {}", splits);
  if (has_halo) text += " halo";
  if (boxes > 0) text += fmt::format(" boxes {}", boxes);
  if (prefetches_addend) text += " early addend";
  return text;
}

std::vector<ChainedTactic> chained_tactics(const ChainedProducts& chain, int64_t rows, const Target& target) {
  std::vector<ChainedTactic> tactics;
  // Blocks that share the tail's depth deal out its columns in 32s.
  const bool can_split = !chain.tail || chain.tail->epilogue.summed_span <= kColumnSpan;
  for (const auto& [groups, resident] : {std::pair{1, 1}, {1, 2}, {2, 1}, {3, 1}, {4, 1}}) {
    for (const int splits : {1, 2, 3, 4, 6, 8}) {
      ChainedTactic tactic{groups, splits, resident};
      const int64_t blocks = pieces_in(rows, tactic.rows()) * splits;
      const int64_t rounds = pieces_in(blocks, int64_t{target.multiprocessors} * resident);
      if (tactic.rows() - 64 >= rows || chain.chunks() % splits != 0 ||
          (splits > 1 && (rounds > 1 || groups > 2 || !can_split)))
        continue;
      for (const bool has_halo : {false, true}) {
        tactic.has_halo = has_halo;
        if ((chain.sliding || !has_halo) && chained_registers(tactic, chain) <= tactic.consumer_registers())
          add_buffers(tactics, tactic, chain, rounds);
      }
    }
  }
  for (ChainedTactic& tactic : tactics) tactic.cycles = chained_cycles(tactic, chain, rows, target);
  // The model knows least about which shape suits the memory, so one shape must not take all the first
  // places.
  std::ranges::stable_sort(tactics, {}, &ChainedTactic::cycles);
  std::map<std::tuple<int, int, int, bool>, int> seen;
  for (ChainedTactic& tactic : tactics)
    tactic.cycles *= 1 + 0.03 * seen[{tactic.groups, tactic.splits, tactic.resident, tactic.has_halo}]++;
  return tactics;
}

double cycles_apart(const ChainedProducts& chain, int64_t rows, const Target& target) {
  const double tiles = static_cast<double>(pieces_in(rows, 64)) / target.multiprocessors;
  double cycles = 0;
  for (const ChainedProduct* product : chain.all()) {
    const ProductWork work = work_of(*product);
    cycles += kDependentStepCycles + 1000 +
              blended({1.4 * tiles * work.multiplying, 1.4 * tiles * work.finishing,
                       memory_cycles(work.input_bytes + work.addend_bytes + work.result_bytes, rows)});
  }
  return cycles;
}

}  // namespace ferrule::cuda
