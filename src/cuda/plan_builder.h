#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "cuda/candidate.h"
#include "cuda/kernel_compiler.h"

namespace ferrule::cuda {

/// A super kernel, and the steps that it takes.
struct GroupChoice {
  int first = 0;
  const Candidate* candidate = nullptr;
  /// As in runtime::Membership.
  std::string scope = {};
  std::vector<std::string> notes = {};

  int end() const { return first + static_cast<int>(candidate->members.size()); }
};

/// "chain", "back-to-back" or "persistent".
std::string_view form_name(SuperForm form);

/// Members run at the same time, so a buffer that one of them uses lives through all.
SegmentMemory memory_with_groups(SegmentMemory memory, std::span<const GroupChoice> groups,
                                 std::span<const int64_t> symbols);

/// How a segment runs at one tuning point.
struct Selection {
  /// By step.
  std::vector<const Candidate*> candidates;
  /// Each matrix kernel walks its input the other way from the kernel that wrote it.
  bool reverses = true;
  /// Each matrix kernel starts the next one's weights on their way to the L2 cache.
  bool prefetches = false;
  /// These take the place of their steps' candidates.
  std::vector<GroupChoice> groups = {};
};

/// Turns candidates into launches of a plan, packing weights and adding binaries as they are first needed.
class PlanBuilder {
 public:
  PlanBuilder(const Program& program, const Target& target, KernelCompiler& compiler);

  runtime::Launch link(int segment, int step, const Candidate& candidate);
  /// A launch for each member, of which all but the first are idle.
  std::vector<runtime::Launch> link_group(int segment, const GroupChoice& group);
  /// By step.
  std::vector<runtime::Launch> link(int segment, const Selection& selection);

  runtime::Plan& plan() { return plan_; }
  /// Without the binaries and constants that no variant uses, and with arenas that suit its super kernels.
  runtime::Plan finish(const Reporter& reporter = {});

 private:
  int add_constant(int segment, const Bytes& bytes);
  int packed_buffer(int segment, int step, Packing packing);
  int binary_of(const Candidate& candidate);

  const Program& program_;
  KernelCompiler& compiler_;
  runtime::Plan plan_;
  std::map<std::string, int> binaries_;
  std::map<std::tuple<int, int, Packing>, int> packed_buffers_;
  std::map<std::pair<int, std::vector<int32_t>>, int> tables_;
};

}  // namespace ferrule::cuda
