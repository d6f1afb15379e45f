#include "cuda/tuning_points.h"

#include <algorithm>
#include <cmath>

#include "schedule/bind.h"

namespace ferrule::cuda {
namespace {

/// The work grows about this much from one point to the next.
constexpr double kGrowth = 4;
constexpr int kMostStepsEachWay = 3;

double work_ratio(const std::vector<int64_t>& from, const std::vector<int64_t>& to) {
  double ratio = 1;
  for (size_t id = 0; id < from.size(); ++id)
    ratio *= static_cast<double>(std::max<int64_t>(to[id], 1)) /
             static_cast<double>(std::max<int64_t>(from[id], 1));
  return ratio;
}

std::vector<int64_t> geometric_blend(const std::vector<int64_t>& from, const std::vector<int64_t>& to,
                                     double share) {
  std::vector<int64_t> blend = from;
  for (size_t id = 0; id < from.size(); ++id) {
    if (from[id] == to[id]) continue;
    const double low = static_cast<double>(std::max<int64_t>(from[id], 1));
    blend[id] = static_cast<int64_t>(low * std::pow(static_cast<double>(to[id]) / low, share) + 1e-6);
  }
  return blend;
}

/// Adds points after the last one, up to and including `to`.
void extend(std::vector<TuningPoint>& points, const std::vector<int64_t>& to, bool timed) {
  const std::vector<int64_t> from = points.back().symbols;
  const int steps =
      std::clamp(static_cast<int>(std::lround(std::log(work_ratio(from, to)) / std::log(kGrowth))), 1,
                 kMostStepsEachWay);
  for (int step = 1; step <= steps; ++step) {
    std::vector<int64_t> next =
        step == steps ? to : geometric_blend(from, to, static_cast<double>(step) / steps);
    if (next == points.back().symbols) continue;
    points.back().reach = geometric_blend(points.back().symbols, next, 0.5);
    points.push_back({std::move(next), {}, timed});
  }
}

}  // namespace

std::vector<TuningPoint> tuning_points(const Schedule& schedule) {
  const std::vector<int64_t> typical = typical_values(schedule.symbols);
  std::vector<int64_t> smallest = typical;
  std::vector<int64_t> largest = typical;
  std::vector<int> unbounded;
  for (const TensorId input : schedule.main.inputs) {
    for (const Expr& dim : schedule.tensors[input].shape) {
      if (dim.op() != Op::Symbol) continue;
      const Bounds bounds = schedule.symbols[dim.id()].bounds;
      if (bounds.max >= kLargestSize) {
        unbounded.push_back(dim.id());
      } else {
        smallest[dim.id()] = std::min(std::max<int64_t>(bounds.min, 1), typical[dim.id()]);
        largest[dim.id()] = bounds.max;
      }
    }
  }
  std::vector<TuningPoint> points = {{smallest, {}, true}};
  extend(points, typical, true);
  extend(points, largest, true);
  if (!unbounded.empty()) {
    // Tactics depend on the amount of work, not on the axis that it comes from.
    largest[unbounded.front()] = std::max<int64_t>(largest[unbounded.front()], 1) * 64;
    extend(points, largest, false);
  }
  return points;
}

}  // namespace ferrule::cuda
