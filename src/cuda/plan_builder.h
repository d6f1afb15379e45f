#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "cuda/candidate.h"
#include "cuda/kernel_compiler.h"

namespace ferrule::cuda {

/// How a segment runs at one tuning point.
struct Selection {
  /// By step.
  std::vector<const Candidate*> candidates;
  /// Each matrix kernel walks its input the other way from the kernel that wrote it.
  bool reverses = true;
  /// Each matrix kernel starts the next one's weights on their way to the L2 cache.
  bool prefetches = false;
};

/// Turns candidates into launches of a plan, packing weights and adding binaries as they are first needed.
class PlanBuilder {
 public:
  PlanBuilder(const Program& program, const Target& target, KernelCompiler& compiler);

  runtime::Launch link(int segment, int step, const Candidate& candidate);
  std::vector<runtime::Launch> link(int segment, const Selection& selection);

  runtime::Plan& plan() { return plan_; }
  /// Without the binaries and constants that no variant uses.
  runtime::Plan finish(const Reporter& reporter = {});

 private:
  int packed_buffer(int segment, int step, Packing packing);

  const Program& program_;
  KernelCompiler& compiler_;
  runtime::Plan plan_;
  std::map<std::string, int> binaries_;
  std::map<std::tuple<int, int, Packing>, int> packed_buffers_;
};

}  // namespace ferrule::cuda
