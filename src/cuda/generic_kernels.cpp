#include "cuda/generic_kernels.h"

#include <fmt/core.h>

#include <algorithm>

#include "cuda/attention_kernel.h"
#include "cuda/code_writer.h"
#include "cuda/generic_reduction.h"
#include "cuda/generic_shell.h"
#include "cuda/norm_kernel.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kPointThreads = 128;
constexpr int kRowThreads = 256;
/// Comparing every pair of so few is quicker than the barriers of a sorting network.
constexpr int64_t kLongestRankedRow = 128;
/// Fewer points are bound by the latency of a thread's own arithmetic, not by the width of its stores.
constexpr int64_t kLeastWideQuantisedPoints = 1 << 15;

/// Lanes may also run on from one row into the next, if no index has to know.
int map_width(const StepView& view) {
  const Step& step = view.step;
  const Expr total = product(step.domain);
  const Expr innermost = innermost_extent(step.domain, step.order);
  const auto is_quantised = [&](const Store& store) {
    return store.value.dtype() == DType::I8 || store.value.dtype() == DType::U8;
  };
  if (std::ranges::all_of(step.stores, is_quantised) && is_multiple_of(innermost, 16))
    return total.bounds().max < kLeastWideQuantisedPoints ? 4 : 16;
  const int within_rows = widest_vector(view, innermost);
  const int across_rows = widest_vector(view, total);
  if (across_rows == within_rows) return within_rows;
  const auto flat = lane_points(index(0, total), 1, step.domain, step.order);
  const auto divides = [](const Expr& expr) {
    return expr.op() == Op::FloorDiv || expr.op() == Op::FloorMod;
  };
  return std::ranges::any_of(post_order(expressions_of(stores_by_lane(step, flat))), divides) ? within_rows
                                                                                              : across_rows;
}

CodeWriter start_point(KernelInterface& interface, const Expr& count) {
  CodeWriter writer(interface, {"point"}, 2);
  writer.line(point_declaration(count, kPointThreads, "threadIdx.x"));
  writer.line(fmt::format("if (point >= {}) return;", writer.value(count)));
  return writer;
}

Candidate map_kernel(const StepView& view) {
  const Step& step = view.step;
  const int width = map_width(view);
  const Expr count = floor_div(product(step.domain), width);
  const std::vector<LaneStores> stores =
      stores_by_lane(step, lane_points(index(0, count), width, step.domain, step.order));
  KernelInterface interface(view);
  CodeWriter writer = start_point(interface, count);
  writer.store_all(stores, width);
  return generic_kernel(interface, "map", fmt::format("generic x{}", width), writer.code(),
                        ceil_div(count, kPointThreads), kPointThreads,
                        {.points = int64_t{kPointThreads} * width});
}

Candidate scatter_kernel(const StepView& view, const ScatterAnchor& scatter) {
  const Step& step = view.step;
  const Expr count = product(step.domain);
  const auto points = lane_points(index(0, count), 1, step.domain, step.order);
  LaneStores store = stores_by_lane(step, points)[0];
  store.guards[0] = substitute_indices(scatter.guard, points[0]);
  KernelInterface interface(view);
  CodeWriter writer = start_point(interface, count);
  if (scatter.combine) {
    const std::string update = writer.lane_array(store.values);
    const std::string offset = writer.value(store.offsets[0]);
    const std::string guard = writer.value(store.guards[0]);
    writer.line(fmt::format("if ({}) combine_atomically({} + {}, {}[0], {});", guard,
                            interface.pointer(store.slot), offset, update,
                            combiner_text(interface, *scatter.combine, store.values[0].dtype())));
  } else {
    writer.store(store);
  }
  return generic_kernel(interface, "scatter", "generic", writer.code(), ceil_div(count, kPointThreads),
                        kPointThreads);
}

/// A block for each row of a Sort or a Prefix.
Candidate row_kernel(const StepView& view) {
  const Step& step = view.step;
  const auto* sort = step.as<SortAnchor>();
  const auto* prefix = step.as<PrefixAnchor>();
  KernelInterface interface(view);
  CodeWriter writer(interface, {}, 2);
  const std::string input = interface.pointer(sort != nullptr ? sort->slot : prefix->slot);
  const std::string output = interface.pointer(step.stores[0].slot);
  writer.line(fmt::format("const i64 length = {};", writer.value(step.domain.back())));
  const std::string rows = fmt::format(
      "this_block(), {0} + blockIdx.x * length, {1} + blockIdx.x * length, length", input, output);
  const int64_t longest = step.domain.back().bounds().max;
  const bool ranks = sort != nullptr && longest <= kLongestRankedRow;
  if (ranks) {
    writer.line(fmt::format("rank_row<{}>({});", sort->sort.descending, rows));
  } else if (sort != nullptr) {
    writer.line(fmt::format("sort_row<{}, {}>({});", kRowThreads, sort->sort.descending, rows));
  } else {
    const DType dtype = step.stores[0].value.dtype();
    const std::string neutral = writer.value(neutral_element(prefix->prefix.combine, dtype));
    writer.line(fmt::format("prefix_row<{}>({}, {}({}), {});", kRowThreads, rows, value_type(dtype), neutral,
                            combiner_text(interface, prefix->prefix.combine, dtype)));
  }
  return generic_kernel(interface, step.info.kind, "generic rows", writer.code(),
                        product(std::span(step.domain).first(step.domain.size() - 1)),
                        ranks ? static_cast<int>(std::max<int64_t>(longest, 1) + 31) / 32 * 32 : kRowThreads,
                        {.array_bytes = prefix != nullptr ? 8 * kRowThreads : 0});
}

}  // namespace

std::vector<Candidate> generic_candidates(const StepView& view, std::span<const int64_t> symbols,
                                          size_t limit, int64_t busy_threads) {
  const Step& step = view.step;
  if (step.as<NormAnchor>() != nullptr) return norm_candidates(view, symbols, limit, busy_threads);
  if (step.as<AttentionAnchor>() != nullptr) return {generic_attention(view)};
  if (step.as<NoAnchor>() != nullptr) return {map_kernel(view)};
  if (const auto* scatter = step.as<ScatterAnchor>()) return {scatter_kernel(view, *scatter)};
  if (step.as<SortAnchor>() != nullptr || step.as<PrefixAnchor>() != nullptr) return {row_kernel(view)};
  return reduction_candidates(view, symbols, limit, busy_threads);
}

}  // namespace ferrule::cuda
