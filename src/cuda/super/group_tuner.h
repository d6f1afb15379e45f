// Checks and times super kernels against the separate launches that they would replace.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/super/proposals.h"
#include "cuda/tuner.h"

namespace ferrule::cuda {

/// The choice of a super kernel for all groups of one structure, at one tuning point of one segment.
struct GroupContest {
  std::vector<Proposal> groups;
  /// The best first.
  std::vector<Candidate> ranked = {};
  bool timed = false;
  /// Once it is timed: the nanoseconds of the separate launches, and of each of `ranked`.
  int separate_ns = 0;
  std::vector<int> ranked_ns = {};
};

/// Like the tuner's, its verdicts are kept in the disk cache.
class GroupTuner {
 public:
  /// `contests` is by step, and `separate` is what was chosen from them.
  GroupTuner(const Program& program, Tuner& tuner, PlanBuilder& builder, const Reporter& reporter,
             int segment, std::span<const int64_t> symbols, std::span<const Contest* const> contests,
             const Selection& separate);

  /// Drops the candidates whose results differ from the separate launches', and sorts the rest by time.
  void rank_alone(GroupContest& contest);

  /// Adds to `marked` the groups that make the whole segment faster.
  std::vector<GroupChoice> discover(std::span<const GroupContest* const> contests,
                                    const std::vector<GroupChoice>& marked);

 private:
  std::string key_of(const GroupContest& contest) const;
  std::string name_of_group(const Proposal& group) const;
  /// The separate launches' time, and then the position and time of each right candidate.
  std::vector<int> measure_alone(const GroupContest& contest);
  /// The contest, the candidate and the first step of each group to keep.
  std::vector<int> measure_in_segment(std::span<const GroupContest* const> contests,
                                      const std::vector<GroupChoice>& marked);

  const Program& program_;
  Tuner& tuner_;
  PlanBuilder& builder_;
  const Reporter& reporter_;
  int segment_;
  std::span<const int64_t> symbols_;
  std::span<const Contest* const> contests_;
  const Selection& separate_;
};

}  // namespace ferrule::cuda
