#include "cuda/generic_reduction.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cuda/code_writer.h"
#include "cuda/generic_shell.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kLongestUnrolledLoop = 16;

struct ReductionTactic {
  /// Whether lanes and neighbouring threads run along the reduced axes; otherwise across the outputs.
  bool along = false;
  int width = 1;
  /// Threads that share one output.
  int parts = 1;
  double cost = 0;

  int threads() const { return along ? std::max(128, parts) : std::clamp(4 * parts, 128, 1024); }
};

/// Whether most loads that move with `axis` step through memory one element at a time.
bool is_dense_along(const Expr& body, const Shape& shape, const Layout& order, int first_axis) {
  int axis = -1;
  for (const int candidate : axis_order(order, shape.size())) {
    if (!shape[candidate].is(1)) axis = first_axis + candidate;
  }
  int balance = 0;
  for (const Expr& access : axis < 0 ? std::vector<Expr>{} : find_all(body, Op::Load)) {
    const auto linear = as_linear(load_indices(access)[0], axis);
    if (!linear || !linear->coefficient.is(0)) balance += linear && linear->coefficient.is(1) ? 1 : -1;
  }
  return balance > 0;
}

std::vector<ReductionTactic> reduction_tactics(const StepView& view, const Reduce& reduce,
                                               std::span<const int64_t> symbols, int64_t busy_threads) {
  const Step& step = view.step;
  const auto size = [&](const Shape& shape) {
    return std::max(1.0, static_cast<double>(evaluate(product(shape), symbols)));
  };
  const double outputs = size(step.domain);
  const double length = size(reduce.extents);
  std::vector<ReductionTactic> tactics;
  for (const bool along : {false, true}) {
    const Shape& shape = along ? reduce.extents : step.domain;
    const Layout order = along ? Layout{} : step.order;
    const bool dense =
        is_dense_along(reduce.body, shape, order, along ? static_cast<int>(step.domain.size()) : 0);
    // A block's partial results must fit its static shared memory.
    const int widest = size_of(reduce.body.dtype()) > 4 && !along ? 4 : 8;
    const int width = dense ? std::min(widest, widest_vector(view, innermost_extent(shape, order))) : 1;
    for (int parts = 1; parts <= (along ? 1024 : 256); parts *= 2) {
      const double trips = std::ceil(length / parts / (along ? width : 1));
      if (parts > 1 && length / parts / (along ? width : 1) < 1) break;
      const double threads = outputs * parts / (along ? 1 : width);
      // A warp wastes most of each cache line unless its threads read neighbours.
      const double neighbours = along ? parts : std::min(outputs / width, std::max(128.0 / parts, 4.0));
      const double waste = dense ? std::max(1.0, 4 / neighbours) : 4;
      tactics.push_back({along, width, parts,
                         std::max(1.0, threads * waste / static_cast<double>(busy_threads)) *
                             (trips + 2 + std::log2(parts))});
    }
  }
  std::ranges::stable_sort(tactics, {}, &ReductionTactic::cost);
  return tactics;
}

/// The loop's body, which combines this thread's next terms into `sums`.
std::string accumulation(KernelInterface& interface, const Reduce& reduce, const ReductionTactic& tactic,
                         std::span<const std::vector<Expr>> outputs, const Expr& trip) {
  const DType dtype = reduce.body.dtype();
  const auto terms_at = lane_points(trip, tactic.along ? tactic.width : 1, reduce.extents, {});
  std::vector<Expr> terms;
  for (int lane = 0; lane < tactic.width; ++lane) {
    std::vector<Expr> at = outputs[tactic.along ? 0 : lane];
    const std::vector<Expr>& reduced = terms_at[tactic.along ? lane : 0];
    at.insert(at.end(), reduced.begin(), reduced.end());
    terms.push_back(substitute_indices(reduce.body, at));
  }
  CodeWriter writer(interface, {"point", "trip"}, 6);
  writer.load_vectors(terms, tactic.width);
  for (int lane = 0; lane < tactic.width; ++lane) {
    const Expr& term = terms[lane];
    if (reduce.combine == Combine::Sum && is_float(dtype)) {
      writer.accumulate_product(fmt::format("sums[{}]", lane), term);
    } else {
      writer.line(fmt::format("sums[{0}] = combine(sums[{0}], {1});", lane, writer.value(term)));
    }
  }
  return writer.code();
}

void bind_row_totals(CodeWriter& writer, const Step& step, const RowTotals& totals,
                     std::span<const Expr> at) {
  const Shape rows(step.domain.begin(), step.domain.end() - 1);
  const Expr row = flatten_indices(at.first(rows.size()), rows);
  for (int stage = 0; stage < 2; ++stage) {
    Expr total = constant(DType::F32, 0.0);
    for (int64_t span = 0; span < totals.spans; ++span)
      total = total + load(totals.slot, DType::F32, {(product(rows) * span + row) * 2 + stage});
    writer.bind(stage_result(stage, DType::F32), writer.value(total));
  }
}

Candidate reduction_kernel(const StepView& view, const Reduce& reduce, const ReductionTactic& tactic) {
  const Step& step = view.step;
  const DType dtype = reduce.body.dtype();
  const int results = tactic.along ? 1 : tactic.width;
  const int threads = tactic.threads();
  const int per_block = threads / tactic.parts;
  const int part_stride = tactic.along ? 1 : per_block;
  const Expr count = floor_div(product(step.domain), results);
  const Expr trips = floor_div(product(reduce.extents), tactic.along ? tactic.width : 1);
  const auto outputs = lane_points(index(0, count), results, step.domain, step.order);

  KernelInterface interface(view);
  CodeWriter writer(interface, {"point"}, 2);
  writer.line(point_declaration(count, per_block,
                                tactic.along ? fmt::format("threadIdx.x / {}", tactic.parts)
                                             : fmt::format("threadIdx.x % {}", per_block)));
  writer.line(fmt::format("const int part = threadIdx.x / {} % {};", part_stride, tactic.parts));
  writer.line(fmt::format("const bool is_inside = point < {};", writer.value(count)));
  writer.line(fmt::format("const auto combine = {};", combiner_text(interface, reduce.combine, dtype)));
  const std::vector<std::string> neutral(tactic.width, writer.value(neutral_element(reduce.combine, dtype)));
  writer.line(fmt::format("{} sums[] = {{{}}};", value_type(dtype), fmt::join(neutral, ", ")));
  const std::string end = writer.value(trips);
  const Expr rounds = ceil_div(trips, tactic.parts);
  const bool is_short = rounds.op() == Op::Constant && rounds.bounds().max <= kLongestUnrolledLoop;
  // A loop of fixed length with a test inside unrolls into independent loads.
  writer.line(fmt::format(
      "if (is_inside) {{\n#pragma unroll{0}\n    for ({1} first = 0; first < {2}; first += {3}) {{\n"
      "      const {1} trip = first + part;\n      if (trip >= {2}) continue;\n{4}    }}\n  }}",
      is_short ? "" : " 4", value_type(trips + tactic.parts), end, tactic.parts,
      accumulation(interface, reduce, tactic, outputs, index(1, trips))));
  if (tactic.along) {
    for (int lane = 1; lane < tactic.width; ++lane)
      writer.line(fmt::format("sums[0] = combine(sums[0], sums[{}]);", lane));
    writer.line(fmt::format("{} total[] = {{sums[0]}};", value_type(dtype)));
  }
  const std::string_view totals = tactic.along ? "total" : "sums";
  if (tactic.parts > 1)
    writer.line(fmt::format("combine_parts<{}, {}, {}>(this_block(), {}, combine);", threads, tactic.parts,
                            part_stride, totals));
  writer.line("if (!is_inside || part != 0) return;");

  const std::vector<LaneStores> stores = stores_by_lane(step, outputs);
  if (const auto totals_of_rows = row_totals_of(step))
    bind_row_totals(writer, step, *totals_of_rows, outputs[0]);
  writer.bind_accumulators(dtype, results, totals);
  writer.store_all(stores, results);
  return generic_kernel(
      interface, step.info.kind,
      fmt::format("generic {} x{} parts {}", tactic.along ? "along" : "across", tactic.width, tactic.parts),
      writer.code(), ceil_div(count, per_block), threads,
      {int64_t{per_block} * results,
       tactic.parts > 1 ? threads * results * size_of(compute_type(dtype)) : 0});
}

/// A thread takes a whole span, eight results at a time.
Candidate span_summing_kernel(const StepView& view, const Reduce& reduce) {
  const ReductionTactic tactic{.width = 8};
  const Step& step = view.step;
  const int points = summed_span(step) / tactic.width;
  const Expr spans = floor_div(product(step.domain), summed_span(step));
  const auto outputs = lane_points(index(0, spans * points), tactic.width, step.domain, step.order);
  std::vector<LaneStores> stores = stores_by_lane(step, outputs);

  KernelInterface interface(view);
  CodeWriter each(interface, {"point"}, 4);
  const Expr trips = product(reduce.extents);
  const std::string end = each.value(trips);
  each.line(fmt::format("float sums[8] = {{}};\n    for (int trip = 0; trip < {}; ++trip) {{\n{}    }}", end,
                        accumulation(interface, reduce, tactic, outputs, index(1, trips))));
  if (const auto totals = row_totals_of(step)) bind_row_totals(each, step, *totals, outputs[0]);
  each.bind_accumulators(DType::F32, tactic.width, "sums");
  each.load_vectors(expressions_of(stores), tactic.width);
  for (size_t i = 0, summed = 0; i < stores.size(); ++i) {
    if (step.stores[i].summed_span > 0) {
      const std::string total = fmt::format("totals[{}]", summed++);
      each.line(fmt::format("{} += {};", total, each.value(stores[i].values[0])));
      stores[i].values[0] = lane_accumulator(DType::F32, tactic.width + static_cast<int>(summed));
      each.bind(stores[i].values[0], total);
    }
    each.store(stores[i]);
  }

  CodeWriter writer(interface, {}, 2);
  writer.line(fmt::format("const i64 span = i64{{blockIdx.x}} * {} + threadIdx.x;", tactic.threads()));
  writer.line(fmt::format("if (span >= {}) return;", writer.value(spans)));
  writer.line(
      fmt::format("float totals[2] = {{}};\n  for (i64 point = span * {0}; point < (span + 1) * {0}; "
                  "++point) {{\n{1}  }}",
                  points, each.code()));
  return generic_kernel(interface, step.info.kind, "generic spans", writer.code(),
                        ceil_div(spans, tactic.threads()), tactic.threads());
}

}  // namespace

std::vector<Candidate> reduction_candidates(const StepView& view, std::span<const int64_t> symbols,
                                            size_t limit, int64_t busy_threads) {
  const auto* own = view.step.as<Reduce>();
  const std::optional<Reduce> repacked =
      own == nullptr ? reduction_with_outputs_innermost(view) : std::nullopt;
  Reduce reduce;
  if (own != nullptr) {
    reduce = *own;
  } else {
    reduce = repacked ? *repacked : as_reduction(view.segment, view.step);
  }
  if (summed_span(view.step) > 0) return {span_summing_kernel(view, reduce)};
  std::vector<Candidate> candidates;
  for (const ReductionTactic& tactic : reduction_tactics(view, reduce, symbols, busy_threads)) {
    if (candidates.size() == limit) break;
    candidates.push_back(reduction_kernel(view, reduce, tactic));
    if (repacked) candidates.back().packing = Packing::OutputsInnermost;
  }
  return candidates;
}

}  // namespace ferrule::cuda
