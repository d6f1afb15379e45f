#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/backend.h"
#include "cuda/candidates.h"
#include "cuda/plan_builder.h"

namespace ferrule::cuda {

class Workbench;

/// Orders of summation and 16-bit results differ by less; any fault in indexing by far more.
constexpr double kLargestDistance = 1e-2;

/// The choice of a kernel for all steps of one structure at one size.
struct Contest {
  /// The first step that has it.
  int segment = 0;
  int step = 0;
  std::vector<int64_t> symbols;
  /// Says what is computed and at which sizes.
  std::string description;
  bool timed = false;
  /// Kept sorted, the best first, and never empty.
  CandidateList candidates;
};

/// Measures on a GPU. Each verdict is kept in the disk cache, so a build that repeats another needs no GPU
/// time and gives the same plan.
class Tuner {
 public:
  Tuner(const Program& program, const Options& options, PlanBuilder& builder, KernelCompiler& compiler,
        const Reporter& reporter);
  ~Tuner();

  /// Checks each candidate against the baseline, drops those that differ, and sorts the rest by time.
  void rank_alone(Contest& contest);

  /// Neighbours decide what is in the cache and how early a kernel can start, so this tries each contest's
  /// leaders again within the whole segment. `contests` is by step.
  void refine_in_chain(int segment, std::span<const int64_t> symbols,
                       std::span<const Contest* const> contests, Selection& selection);

  Workbench& workbench();
  /// Stands for the device, the step, its sizes and its candidates.
  std::string key_of(const Contest& contest) const;
  /// What `measure` gave when it was first called with this key.
  std::vector<int> remembered(const std::string& key, const std::function<std::vector<int>()>& measure) const;

 private:
  /// The positions of the right candidates, the fastest first.
  std::vector<int> measure_alone(const Contest& contest);

  const Program& program_;
  const Options& options_;
  PlanBuilder& builder_;
  KernelCompiler& compiler_;
  const Reporter& reporter_;
  DiskCache cache_;
  std::unique_ptr<Workbench> workbench_;
};

}  // namespace ferrule::cuda
