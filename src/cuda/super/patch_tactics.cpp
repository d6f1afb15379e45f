#include "cuda/super/patch_tactics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/chips.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kLargestPatchSide = 64;
constexpr int64_t kMostPatchBytes = 1 << 20;
/// Four parts of the weights, as kernels/patch.cuh stages them.
constexpr int kStagedWeightBytes = 64 * 128;
/// What a multiprocessor gets in a cycle while all ask for the same lines.
constexpr double kSharedLineBytes = 32;
constexpr double kPatchLatencyCycles = 900;
/// Between two instructions of a warp that has its scheduler to itself.
constexpr double kLoneWarpCycles = 4;

int64_t patches_in(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

/// The most inputs that one tile of outputs reads, padding aside.
int64_t widest_reach(const SlidingAxis& axis, int64_t tile) {
  const auto inputs = axis.inputs.as_integer();
  const auto outputs = axis.outputs.as_integer();
  if (!inputs || !outputs || *outputs > 2 * tile) return std::min(axis.span(tile), axis.inputs.bounds().max);
  int64_t widest = 1;
  for (int64_t first = 0; first < *outputs; first += tile) {
    const int64_t start = first * axis.stride - axis.pad.value().i;
    const int64_t end = std::min(start + axis.span(std::min(tile, *outputs - first)), *inputs);
    widest = std::max(widest, end - std::max<int64_t>(start, 0));
  }
  return widest;
}

/// The lengths that cut `size` into nearly equal tiles.
std::vector<int> even_cuts(int64_t size, int multiple) {
  std::vector<int> lengths;
  for (int64_t length = multiple; length <= std::min(size, kLargestPatchSide); length += multiple) {
    if (length == multiple || patches_in(size, length) < patches_in(size, length - multiple))
      lengths.push_back(static_cast<int>(length));
  }
  return lengths;
}

class PatchRanker {
 public:
  PatchRanker(const PatchProblem& problem, const Target& target, std::span<const int64_t> symbols)
      : problem_(problem),
        target_(target),
        chip_(chip_of(target.architecture)),
        images_(std::max<int64_t>(evaluate(problem.images, symbols), 1)),
        height_(std::max<int64_t>(evaluate(problem.window.y.outputs, symbols), 1)),
        width_(std::max<int64_t>(evaluate(problem.window.x.outputs, symbols), 1)) {}

  std::vector<PatchTactic> best(size_t limit) {
    for (const int pixels : {1, 2, 4, 7}) {
      if (!is_multiple_of(problem_.window.x.outputs, pixels) || (problem_.takes_maxima && pixels > 2))
        continue;
      for (const int width : even_cuts(width_, pixels)) {
        for (const int height : even_cuts(height_, 1)) {
          for (const int groups : {1, 2, 4}) add({height, width, pixels, groups});
        }
      }
    }
    std::ranges::stable_sort(ranked_, {}, [](const auto& entry) { return entry.first; });
    // Near twins would tell the tuner nothing.
    std::vector<PatchTactic> tactics;
    for (const auto& entry : ranked_) {
      const PatchTactic& tactic = entry.second;
      const auto is_twin = [&](const PatchTactic& other) {
        const double ratio = 1.0 * other.height * other.width / (tactic.height * tactic.width);
        return other.groups == tactic.groups && other.resident == tactic.resident && ratio < 1.5 &&
               ratio > 1 / 1.5;
      };
      if (tactics.size() < limit && std::ranges::none_of(tactics, is_twin)) tactics.push_back(tactic);
    }
    return tactics;
  }

 private:
  void add(PatchTactic tactic) {
    for (const int narrowest : {64, 32}) {
      if (narrowest < 64 && problem_.channels <= narrowest) continue;
      tactic.slices = static_cast<int>(patches_in(problem_.channels, narrowest));
      tactic.channels = static_cast<int>(patches_in(problem_.channels, tactic.slices * int64_t{8}) * 8);
      if (!lay_out(tactic)) continue;
      const int by_memory = chip_.shared_bytes_per_multiprocessor / (tactic.shared_bytes + 1024);
      const int by_registers = 512 / registers(tactic) / tactic.groups;
      const auto needed =
          static_cast<int>(std::min(std::ceil(blocks(tactic) / target_.multiprocessors), 4.0));
      tactic.resident = std::min({by_memory, by_registers, needed});
      if (tactic.resident > 0 && registers(tactic) < 256)
        ranked_.emplace_back(estimated_cycles(tactic), tactic);
    }
  }

  /// False if it is far too large.
  bool lay_out(PatchTactic& tactic) const {
    const SlidingAxis& x = problem_.convolution.x;
    const SlidingAxis& y = problem_.convolution.y;
    const int64_t rows = widest_reach(problem_.window.y, tactic.height);
    const int64_t columns = widest_reach(problem_.window.x, tactic.width);
    const int64_t planes_across = problem_.pixel_chunks * x.stride;
    const int64_t margin =
        ((x.span(1) - 1) * problem_.pixel_chunks + problem_.tap_chunks - 1) / planes_across;
    const int64_t pitch = columns + margin;
    if (y.span(rows) * pitch * planes_across * kOperandChunkBytes > kMostPatchBytes) return false;
    tactic.pitch = static_cast<int>(pitch);
    tactic.input_rows = static_cast<int>(y.span(rows));
    tactic.input_chunks = static_cast<int>(y.span(rows) * pitch * planes_across);
    const int64_t per_thread = patches_in(tactic.input_chunks, tactic.threads());
    const int64_t most_at_once = problem_.front ? size_of(problem_.input_type) + 4 : 8;
    tactic.filled_at_once = static_cast<int>(patches_in(per_thread, patches_in(per_thread, most_at_once)));

    choose_runs(tactic, patches_in(rows * pitch - margin, tactic.groups));
    const int64_t pixels = int64_t{tactic.run} * tactic.turns * tactic.groups;
    // The planes of the eight chunks that are stored together start in different banks.
    const int64_t skew = planes_across == 2 ? 4 : planes_across == 4 ? 2 : 1;
    const int64_t cells =
        patches_in(pixels + (y.span(1) - 1) / y.stride * pitch + margin - skew, 8) * 8 + skew;
    tactic.plane_bytes = static_cast<int>(cells * kOperandChunkBytes);
    tactic.results_at =
        static_cast<int>(patches_in(tactic.plane_bytes * planes_across * y.stride, 128) * 128);
    // An odd number of chunks, so that the pixels of a warp's store meet in no bank.
    const int element = size_of(problem_.result_type);
    tactic.result_pitch =
        static_cast<int>(patches_in(int64_t{tactic.channels} * element, kOperandChunkBytes) | 1) *
        kOperandChunkBytes / element;
    tactic.filter_at =
        tactic.results_at + static_cast<int>(std::max(pixels * tactic.result_pitch * element,
                                                      patches_in(problem_.parts(), 4) * kStagedWeightBytes));
    tactic.shared_bytes =
        tactic.filter_at + static_cast<int>(problem_.filter_taps()) * tactic.channels * element;
    return true;
  }

  /// Cuts a group's pixels into equal runs with little left over.
  void choose_runs(PatchTactic& tactic, int64_t pixels) const {
    const int step = has_wgmma(target_) && is_float(problem_.input_type) ? 8 : 16;
    const auto cost = [&](int run) { return patches_in(pixels, run) * (run + 8); };
    tactic.run = step;
    for (int run = 2 * step; run <= (has_wgmma(target_) ? 72 : 48); run += step) {
      if (cost(run) < cost(tactic.run)) tactic.run = run;
    }
    tactic.turns = static_cast<int>(patches_in(pixels, tactic.run));
  }

  int registers(const PatchTactic& tactic) const {
    const int window = problem_.takes_maxima ? 32 : 44 + std::min(14 * tactic.pixels, 84);
    return (4 * static_cast<int>(problem_.parts()) + std::max(window, 40) + 24 + 7) / 8 * 8;
  }

  double blocks(const PatchTactic& tactic) const {
    return static_cast<double>(images_) * tactic.slices *
           static_cast<double>(patches_in(height_, tactic.height) * patches_in(width_, tactic.width));
  }

  /// The instructions with which a thread makes its outputs of one trip.
  double window_instructions(const PatchTactic& tactic) const {
    const auto rows = static_cast<double>(problem_.window.y.taps);
    const auto terms = static_cast<double>(problem_.behind.terms());
    const double loads = rows * static_cast<double>(std::min(problem_.window.x.span(tactic.pixels),
                                                             problem_.window.x.taps * tactic.pixels));
    const double ends = 40 + 8.0 * tactic.pixels * problem_.behind_instructions;
    if (problem_.takes_maxima) return ends + 2 * loads + 4 * terms * tactic.pixels;
    return ends + 12 * loads + 9.0 * static_cast<double>(problem_.filter_taps()) + 8 * terms * tactic.pixels;
  }

  /// A multiprocessor is bound by its tensor cores, by its schedulers, or by one block's chain of waits.
  double estimated_cycles(const PatchTactic& tactic) const {
    const double threads = tactic.threads();
    const double pixels = 1.0 * tactic.run * tactic.turns;
    const double per_part = has_wgmma(target_) ? 0.5 : std::max(1.0, 1024.0 / chip_.products_per_cycle);
    const double tensor = pixels * static_cast<double>(problem_.parts()) * per_part;
    const double fill_trips = std::ceil(tactic.input_chunks / threads / tactic.filled_at_once);
    const double window_trips =
        std::ceil(tactic.height * tactic.width / 8.0 / tactic.pixels * tactic.channels / threads);
    const double instructions =
        100 + fill_trips * tactic.filled_at_once * (25 + problem_.front_instructions) +
        pixels / 2 * (problem_.epilogue_instructions + 0.5) + window_trips * window_instructions(tactic);
    // The fewer blocks, the less of the time at their barriers is filled.
    const double busy = tactic.groups *
                        (std::max(tensor, 1.3 * instructions) + 0.3 * std::min(tensor, instructions)) *
                        (1 + 0.3 / tactic.resident);
    const double alone = kPatchLatencyCycles * fill_trips + tactic.groups * tensor + 100 * tactic.turns +
                         instructions * std::max(kLoneWarpCycles, 1.3 * tactic.groups);

    const double slots =
        std::max(std::floor(1.0 * tactic.resident * target_.multiprocessors / tactic.slices), 1.0);
    const double waves = std::ceil(blocks(tactic) / tactic.slices / slots);
    const double bound_by_units = waves * tactic.resident * busy;
    const double bound_by_waits = waves * alone;
    const double start =
        tactic.resident *
        (32.0 * static_cast<double>(problem_.parts()) * tactic.channels / kSharedLineBytes + 150);
    return start + std::max(bound_by_units, bound_by_waits) + 0.25 * std::min(bound_by_units, bound_by_waits);
  }

  const PatchProblem& problem_;
  const Target& target_;
  Chip chip_;
  int64_t images_;
  int64_t height_;
  int64_t width_;
  std::vector<std::pair<double, PatchTactic>> ranked_;
};

}  // namespace

std::string PatchTactic::name() const {
  return fmt::format("patch {}x{}x{} by {} warps {} blocks {}", height, width, channels, pixels, 4 * groups,
                     resident);
}

std::vector<PatchTactic> patch_tactics(const PatchProblem& problem, const Target& target,
                                       std::span<const int64_t> symbols, size_t limit) {
  return PatchRanker(problem, target, symbols).best(limit);
}

}  // namespace ferrule::cuda
