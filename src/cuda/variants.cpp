#include "cuda/variants.h"

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// So that a variant's condition reads "batch <= 8".
Expr without_constant_factor(const Expr& size, size_t symbols) {
  const int64_t factor = evaluate(size, std::vector<int64_t>(symbols, 1));
  return factor > 1 && is_multiple_of(size, factor) ? floor_div(size, factor) : size;
}

/// One measure of size for all super kernels, so that those of two points never apply at once.
Expr segment_work(const Segment& segment, const TuningPoint& largest) {
  Expr work = 0;
  for (const Step& step : segment.steps) {
    const Expr points = product(step.domain);
    if (points.has_symbols() && evaluate(points, largest.symbols) >= evaluate(work, largest.symbols))
      work = points;
  }
  return without_constant_factor(work, largest.symbols.size());
}

bool is_same_super_kernel(const runtime::Launch& a, const runtime::Launch& b) {
  return a.binary == b.binary && a.tactic == b.tactic && a.when == b.when &&
         a.super_kernel.members == b.super_kernel.members &&
         a.super_kernel.position == b.super_kernel.position;
}

void add_super_kernels(std::vector<std::vector<runtime::Launch>>& variants, const Segment& segment,
                       std::span<const TuningPoint> points, std::span<const PointLaunches> by_point) {
  const Expr work = segment_work(segment, points.back());
  const auto is_within = [&](size_t point) { return less_equal(work, evaluate(work, points[point].reach)); };
  for (size_t step = 0; step < variants.size(); ++step) {
    for (size_t first = 0, last = 0; first < points.size(); first = ++last) {
      const runtime::Launch& leader = by_point[first].joined[step];
      if (leader.super_kernel.members == 0 || leader.super_kernel.position > 0) continue;
      while (last + 1 < points.size() && is_same_super_kernel(leader, by_point[last + 1].joined[step]))
        ++last;
      Expr when = leader.when;
      if (first > 0) when = when && !is_within(first - 1);
      if (last + 1 < points.size()) when = when && is_within(last);
      for (int position = 0; position < leader.super_kernel.members && !when.is_false(); ++position)
        variants[step + position].emplace_back(by_point[first].joined[step + position]).when = when;
    }
  }
}

}  // namespace

std::vector<std::vector<runtime::Launch>> variants_by_step(const Segment& segment,
                                                           std::span<const TuningPoint> points,
                                                           std::vector<PointLaunches> by_point) {
  std::vector<std::vector<runtime::Launch>> variants(segment.steps.size());
  add_super_kernels(variants, segment, points, by_point);
  for (size_t step = 0; step < variants.size(); ++step) {
    if (!variants[step].empty() && variants[step].back().when.is_true()) continue;
    const auto launch_at = [&](size_t point) -> runtime::Launch& {
      PointLaunches& launches = by_point[point];
      return launches.joined[step].super_kernel.members == 0 ? launches.joined[step]
                                                             : launches.separate[step];
    };
    const Expr work = without_constant_factor(segment.steps[step].info.flops, points[0].symbols.size());
    for (size_t point = 0; point < points.size(); ++point) {
      runtime::Launch& launch = launch_at(point);
      if (point + 1 < points.size()) {
        if (launch_at(point + 1).tactic == launch.tactic || !work.has_symbols()) continue;
        launch.when = launch.when && less_equal(work, evaluate(work, points[point].reach));
      }
      variants[step].push_back(std::move(launch));
    }
  }
  return variants;
}

}  // namespace ferrule::cuda
