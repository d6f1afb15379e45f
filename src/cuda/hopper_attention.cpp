#include "cuda/hopper_attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cuda/attention_problem.h"
#include "cuda/code_writer.h"
#include "cuda/hopper_tactics.h"
#include "cuda/wgmma.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kGroupQueries = 64;
constexpr int kBoxElements = 64;
constexpr int kBoxRowBytes = 128;
constexpr size_t kOuterAxes = 3;
constexpr int kAttentionBarrierBytes = 256;
constexpr int kMostKeyStages = 8;
/// The warp groups on a multiprocessor share these, and none makes do with fewer than the least.
constexpr int kRegistersPerLane = 512;
constexpr int kLeastRegisters = 96;

int parts_of(int64_t size, int64_t part) { return static_cast<int>((size + part - 1) / part); }

struct GroupAttentionTactic {
  int groups = 1;
  /// In a tile.
  int keys = 64;
  int stages = 1;
  int query_buffers = 1;
  int resident = 1;
  double cost = 0;

  int rows() const { return kGroupQueries * groups; }
  int stage_bytes(const AttentionSizes& sizes) const {
    return keys * kBoxRowBytes * (parts_of(sizes.head, kBoxElements) + parts_of(sizes.value, kBoxElements));
  }
  int shared_bytes(const AttentionSizes& sizes) const {
    return query_buffers * rows() * kBoxRowBytes * parts_of(sizes.head, kBoxElements) +
           stages * stage_bytes(sizes) + kAttentionBarrierBytes;
  }
};

/// A fixed number of keys is cut into equal tiles, so that little of the last is wasted.
std::set<int> key_tile_sizes(const Expr& keys) {
  const std::optional<int64_t> fixed = keys.as_integer();
  if (!fixed || *fixed < 1) return {64, 128};
  std::set<int> sizes;
  for (const int largest : {80, 128, 208})
    sizes.insert(parts_of(parts_of(*fixed, parts_of(*fixed, largest)), 16) * 16);
  return sizes;
}

std::vector<GroupAttentionTactic> group_attention_tactics(const AttentionSizes& sizes, const Target& target,
                                                          std::span<const int64_t> symbols) {
  const auto typical = [&](const Expr& size) { return std::max<int64_t>(1, evaluate(size, symbols)); };
  const int64_t queries = typical(sizes.queries);
  std::vector<GroupAttentionTactic> tactics;
  for (const int keys : key_tile_sizes(sizes.keys)) {
    const int key_tiles = parts_of(typical(sizes.keys), keys);
    const int sums = 32 * parts_of(sizes.value, kBoxElements);
    // With one tile, the sums take the registers that the scores leave.
    const int live =
        key_tiles == 1 && !sizes.keys.has_symbols() ? std::max(keys / 2, keys / 4 + sums) : keys / 2 + sums;
    const int most_groups = kRegistersPerLane / std::max(live + 28, kLeastRegisters);
    for (int groups = 1; groups <= std::min({4, most_groups, parts_of(queries, kGroupQueries)}); ++groups) {
      GroupAttentionTactic tactic{groups, keys};
      const int64_t items = typical(product(sizes.batch_shape)) * parts_of(queries, tactic.rows());
      const int turns = parts_of(items, target.multiprocessors);
      const int most = std::min(most_groups / groups, turns);
      for (tactic.resident = most; tactic.resident >= std::max(most - 1, 1); --tactic.resident) {
        const int rounds = parts_of(turns, tactic.resident);
        tactic.query_buffers = std::min(rounds, 2);
        tactic.stages = 0;
        const int room = shared_bytes_for_each(tactic.resident) - tactic.shared_bytes(sizes);
        const int useful = static_cast<int>(std::min<int64_t>(int64_t{rounds} * key_tiles, kMostKeyStages));
        tactic.stages = std::min(room / tactic.stage_bytes(sizes), useful);
        if (tactic.stages < std::min(useful, 2)) continue;
        // Warp groups hide each other's waits, and each block brings in all keys.
        const double computing = groups * key_tiles * (keys + 40.0) * (1 + 1.5 / (groups * tactic.resident));
        const double loading = 2.0 * tactic.rows() + 2.0 * key_tiles * keys;
        tactic.cost = turns * std::hypot(computing, loading);
        tactics.push_back(tactic);
      }
    }
  }
  std::ranges::stable_sort(tactics, {}, &GroupAttentionTactic::cost);
  return tactics;
}

/// An operand as the copy engine sees it: its heads, its rows, and three axes of the batch.
struct MappedOperand {
  runtime::TensorMap map;
  std::vector<Expr> outer_coordinates;
};

std::optional<MappedOperand> mapped_operand(const StepView& view, const AttentionSizes& sizes,
                                            const View& operand) {
  const DType dtype = view.buffer(operand.slot).dtype;
  MappedOperand result{
      {.base = {operand.slot, operand.offset * 2}, .dtype = dtype, .dims = {operand.shape.back()}}, {}};
  const auto add_axis = [&](const Expr& size, const Expr& stride) {
    result.map.dims.push_back(size);
    result.map.byte_strides.push_back(size.is(1) ? kBoxRowBytes : stride * 2);
  };
  add_axis(operand.shape.end()[-2], operand.strides.end()[-2]);
  const std::vector<Expr> at = sizes.at(0, 0);
  for (size_t axis = sizes.batch_shape.size(); axis-- > 0;) {
    if (sizes.batch_shape[axis].is(1) || operand.strides[axis].is(0)) continue;
    add_axis(sizes.batch_shape[axis], operand.strides[axis]);
    result.outer_coordinates.push_back(at[axis]);
  }
  if (result.outer_coordinates.size() > kOuterAxes) return std::nullopt;
  for (; result.outer_coordinates.size() < kOuterAxes; add_axis(1, 0))
    result.outer_coordinates.emplace_back(0);
  const auto is_usable = [](const Expr& bytes) {
    return is_multiple_of(bytes, 16) && !less(0, bytes).is_false();
  };
  if (!std::ranges::all_of(result.map.byte_strides, is_usable) ||
      !is_multiple_of(result.map.base.byte_offset, 16) || result.map.base.byte_offset.has_data())
    return std::nullopt;
  return result;
}

std::string size_and_coordinate_methods(KernelInterface& interface, const AttentionSizes& sizes,
                                        std::span<const MappedOperand> operands) {
  std::string text;
  for (const auto& [name, size] :
       {std::pair{"batch", product(sizes.batch_shape)}, {"query", sizes.queries}, {"key", sizes.keys}})
    text += count_method(interface, name, size);
  for (size_t i = 0; i < operands.size(); ++i) {
    CodeWriter writer(interface, {"batch"}, 4);
    std::vector<std::string> at;
    for (const Expr& coordinate : operands[i].outer_coordinates)
      at.push_back("int(" + writer.value(coordinate) + ")");
    text += fmt::format("  sm90::OuterCoordinates {}_at(int batch) const {{\n{}    return {{{}}};\n  }}\n",
                        std::array{"queries", "keys", "values"}[i], writer.code(), fmt::join(at, ", "));
  }
  return text;
}

Candidate group_attention_kernel(const StepView& view, std::span<const MappedOperand> operands,
                                 const GroupAttentionTactic& tactic, const Target& target) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const AttentionSizes sizes(view.step);
  const DType dtype = operands[0].map.dtype;
  KernelInterface interface(view);
  std::string methods = size_and_coordinate_methods(interface, sizes, operands);
  methods += score_and_finish_methods(interface, view.step, 2);
  const std::vector<KernelInterface::Parameter> fields = interface.parameters();

  const Expr items = product(sizes.batch_shape) * ceil_div(sizes.queries, tactic.rows());
  Expr when = less(0, sizes.keys) && less(sizes.keys, kLargest) && less(sizes.queries, kLargest) &&
              less(items * ceil_div(sizes.keys, tactic.keys), kLargest);
  for (size_t i = 0; i < operands.size(); ++i) {
    runtime::TensorMap map = operands[i].map;
    map.box = {kBoxElements, i == 0 ? tactic.rows() : tactic.keys, 1, 1, 1};
    for (const Expr& stride : map.byte_strides) when = when && less(0, stride);
    interface.add("const __grid_constant__ sm90::TensorMap", std::array{"queries", "keys", "values"}[i], map);
  }

  Candidate candidate;
  candidate.kernel_name =
      fmt::format("ferrule_attention_wgmma_{}_{}x{}", name_of(dtype), tactic.rows(), sizes.head);
  candidate.source = fmt::format(
      R"(#include "sm90_attention.cuh"
using namespace ferrule;

struct Tile {{
{}  static constexpr int kGroups = {}, kKeys = {}, kStages = {}, kQueryBuffers = {};

{}{}}};

struct Problem {{
  {};
{}}};

extern "C" __global__ void __launch_bounds__({}, {}) {}({}) {{
  extern __shared__ __align__(1024) char shared[];
  const Problem problem{{{}}};
  sm90::AttentionKernel<Tile, Problem>(shared, problem, {{queries, keys, values}}).run();
}}
)",
      attention_constants(view), tactic.groups, tactic.keys, tactic.stages, tactic.query_buffers,
      wgmma_function("multiply_keys", dtype, tactic.keys),
      wgmma_function_of_registers("multiply_values", dtype, kBoxElements), declarations(fields, ";\n  "),
      methods, 128 * tactic.groups, tactic.resident, candidate.kernel_name,
      declarations(interface.parameters()), names(fields));
  candidate.launch = {.when = when,
                      .blocks = minimum(items, int64_t{target.multiprocessors} * tactic.resident),
                      .threads = 128 * tactic.groups,
                      .shared_bytes = tactic.shared_bytes(sizes),
                      .arguments = interface.arguments(),
                      .tactic = fmt::format("wgmma attention {} queries {} keys stages {} resident {}",
                                            tactic.rows(), tactic.keys, tactic.stages, tactic.resident),
                      .tensor_cores = true};
  return candidate;
}

}  // namespace

std::vector<Candidate> hopper_attention_candidates(const StepView& view, const Target& target,
                                                   std::span<const int64_t> symbols, size_t limit) {
  const AttentionSizes sizes(view.step);
  std::vector<MappedOperand> operands;
  for (const View* operand : {&sizes.anchor.queries, &sizes.anchor.keys, &sizes.anchor.values}) {
    std::optional<MappedOperand> mapped = mapped_operand(view, sizes, *operand);
    if (!mapped) return {};
    operands.push_back(std::move(*mapped));
  }
  std::vector<Candidate> candidates;
  for (const GroupAttentionTactic& tactic : group_attention_tactics(sizes, target, symbols)) {
    if (candidates.size() < limit)
      candidates.push_back(group_attention_kernel(view, operands, tactic, target));
  }
  return candidates;
}

bool fills_warp_groups(const Step& step, const Target& target, std::span<const int64_t> symbols) {
  const AttentionSizes sizes(step);
  const int64_t queries = evaluate(sizes.queries, symbols);
  return 2 * queries > kGroupQueries &&
         2 * evaluate(product(sizes.batch_shape), symbols) * parts_of(queries, kGroupQueries) >=
             target.multiprocessors;
}

}  // namespace ferrule::cuda
