// What chains and persistent kernels share: each member's kernel, and the source that calls them all.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// More would leave too few registers for a member on tensor cores.
constexpr int kMostMemberThreads = 512;
/// Barrier 0 is the block's, and kernels have 1 and 2 for themselves.
constexpr int kFirstTeamBarrier = 3;
constexpr int kTeamBarriers = 13;
/// The seats and the task, with the padding that aligns what follows them.
constexpr int kMemberStaticBytes = 2048;

/// Whether a step has to wait for an earlier one.
bool depends_on(const Step& later, const Step& earlier);
/// For each member, the length of the longest path of members that it depends on.
std::vector<int> levels_of(const GroupView& group);

/// Null if none of them can be a member.
const Candidate* first_member_in(std::span<const Candidate> ranked);

struct MemberRequest {
  const Target& target;
  std::span<const int64_t> symbols;
  /// The threads that share the step.
  int64_t busy_threads = 0;
  /// 0 for the cost models' first choice, 1 for their second.
  size_t choice = 0;
  /// Whether the step is a slice, so that its only symbol is known on the GPU alone.
  bool is_slice = false;
};

Candidate member_kernel(const StepView& view, const MemberRequest& request);

/// The shared memory of one of its teams.
int team_bytes(const Candidate& kernel);
/// The threads on a multiprocessor that leave it the registers it needs.
int most_threads_beside(const Candidate& kernel);

/// Where a member's teams are in a block.
struct TeamPlace {
  int teams = 1;
  int first_thread = 0;
  int first_barrier = kFirstTeamBarrier;
  int shared_offset = 0;
  /// Whether no team ever has a second tile.
  bool has_one_round = false;
};

/// Gathers members into one kernel. With slices, its body must define `slice`.
/// Its first parameters are `ticks`, `failure` and `failure_code`.
class MemberWriter {
 public:
  MemberWriter(const GroupView& group, std::string header, bool has_slices = false);

  void add_parameter(Parameter parameter, runtime::Argument argument);

  /// Given a member's pointer parameter and its slot, returns the code to pass in its place, if any.
  using Redirect = std::function<std::optional<std::string>(const Parameter& parameter, int slot)>;

  struct Call {
    /// Code for the number of tiles, and a lambda that runs one from a seat.
    std::string tiles;
    std::string lambda;
  };

  /// Defines `PlaceN`, with `constants` besides its teams'. Members are added in order.
  Call add_member(const Candidate& kernel, const TeamPlace& place,
                  const std::map<std::string, int64_t>& constants, const Redirect& redirect = {});

  /// `launch` lacks its condition and arguments.
  Candidate finish(std::string_view kind, runtime::Launch launch, int resident, const std::string& body);

 private:
  std::string function_of(const Candidate& kernel);

  GroupView group_;
  bool has_slices_;
  Candidate whole_;
  std::string includes_;
  std::map<std::string, std::string> functions_;
  /// Tensor maps are aligned, so they come together at the end.
  std::vector<Parameter> map_parameters_;
  std::vector<runtime::Argument> map_arguments_;
};

}  // namespace ferrule::cuda
