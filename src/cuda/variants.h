// Joins the choices at several sizes into variants, each under a condition on the symbols.
#pragma once

#include <vector>

#include "cuda/tuning_points.h"
#include "ir/program.h"
#include "runtime/plan.h"

namespace ferrule::cuda {

/// A segment's launches at one tuning point, by step.
struct PointLaunches {
  std::vector<runtime::Launch> joined;
  /// The same without super kernels, for sizes that those cannot take.
  std::vector<runtime::Launch> separate;
};

/// The last variant of a step may still have a condition of its own kernel's.
std::vector<std::vector<runtime::Launch>> variants_by_step(const Segment& segment,
                                                           std::span<const TuningPoint> points,
                                                           std::vector<PointLaunches> by_point);

}  // namespace ferrule::cuda
