// Decides which steps of a segment run as super kernels at one tuning point.
#pragma once

#include <deque>

#include "cuda/super/group_tuner.h"

namespace ferrule::cuda {

struct SegmentAtPoint {
  int segment = 0;
  std::span<const int64_t> symbols;
  /// By step.
  std::span<const Contest* const> contests;
  /// 0 if nothing can be timed at these sizes.
  int effort = 0;
  bool discovers = false;
};

class GroupPlanner {
 public:
  GroupPlanner(const Program& program, const Target& target, KernelCompiler& compiler, PlanBuilder& builder,
               Tuner& tuner, const Reporter& reporter)
      : program_(program),
        target_(target),
        compiler_(compiler),
        builder_(builder),
        tuner_(tuner),
        reporter_(reporter) {}

  /// The candidates live as long as this does.
  std::vector<GroupChoice> choose(const SegmentAtPoint& at, const Selection& separate);

  /// Marks the scopes of a single step in the builder's plan, and tells the user what became of each scope.
  void finish_scopes(std::span<const int64_t> typical);

 private:
  std::vector<GroupContest*> enter_contests(const SegmentAtPoint& at);
  void compile_candidates(std::span<GroupContest* const> contests);
  std::optional<GroupChoice> choose_marked(int segment, const GroupContest& contest,
                                           const Proposal& group) const;

  const Program& program_;
  const Target& target_;
  KernelCompiler& compiler_;
  PlanBuilder& builder_;
  Tuner& tuner_;
  const Reporter& reporter_;
  std::deque<GroupContest> contests_;
};

}  // namespace ferrule::cuda
