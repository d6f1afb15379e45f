#include "compiler/describe_super_kernels.h"

#include <algorithm>
#include <map>

#include "expr/traverse.h"
#include "runtime/step_labeller.h"
#include "schedule/bind.h"

namespace ferrule::compiler {
namespace {

SuperKernelDescription describe_group(const runtime::Launch& launch,
                                      std::span<const StepDescription> members) {
  const runtime::Membership& group = launch.super_kernel;
  SuperKernelDescription description{
      .scope = group.scope, .form = group.form, .binary = launch.binary, .notes = group.notes};
  description.members.assign(members.begin(), members.end());
  StepDescription& first = description.members.front();
  if (!group.first_tactic.empty()) first.variants[first.typical_variant].tactic = group.first_tactic;
  return description;
}

}  // namespace

std::vector<StepDescription> join_super_kernels(const runtime::Plan& plan,
                                                std::span<const StepDescription> steps) {
  const std::vector<int64_t> typical = typical_values(plan.schedule.symbols);
  std::vector<StepDescription> launches;
  std::map<int, std::string> first_users;
  for (const runtime::PlannedSegment& segment : plan.segments) {
    for (size_t position = 0; position < segment.steps.size();) {
      const runtime::Launch& launch = runtime::choose_variant(segment.steps[position], typical);
      const std::span members = steps.subspan(position, std::max(launch.super_kernel.members, 1));
      const StepInfo info = runtime::info_of_launch(segment, position, launch);
      position += members.size();
      const auto [first_user, is_first] = first_users.try_emplace(launch.binary, info.name);
      StepDescription& whole = launches.emplace_back(members.front());
      if (launch.super_kernel.members == 0) continue;

      whole.name = info.name;
      whole.kind = info.kind;
      whole.onnx_nodes = info.onnx_nodes;
      whole.flops = evaluate(info.flops, typical);
      whole.bytes = evaluate(info.bytes, typical);
      whole.int8 = std::ranges::any_of(members, &StepDescription::int8);
      if (members.size() > 1) {
        whole.why_not_int8.clear();
        whole.converts = false;
      }
      SuperKernelDescription group = describe_group(launch, members);
      if (!is_first) group.shares_with = first_user->second;
      group.is_from_disk = plan.binaries[launch.binary].was_cached;
      whole.super_kernel = std::move(group);
    }
    steps = steps.subspan(segment.steps.size());
  }
  return launches;
}

}  // namespace ferrule::compiler
