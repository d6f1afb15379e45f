#include "compiler/launch_graph.h"

#include <algorithm>
#include <set>

#include "runtime/step_labeller.h"

namespace ferrule::compiler {
namespace {

void join_members_buffers(LinkedLaunch& launch, const std::vector<int>& on_chip) {
  std::set<int> inputs;
  std::set<int> outputs;
  for (const LinkedStep& member : launch.members) {
    for (const int buffer : member.inputs) {
      if (!outputs.contains(buffer)) inputs.insert(buffer);
    }
    outputs.insert(member.outputs.begin(), member.outputs.end());
  }
  for (const int buffer : on_chip) outputs.erase(buffer);
  launch.inputs.assign(inputs.begin(), inputs.end());
  launch.outputs.assign(outputs.begin(), outputs.end());
}

}  // namespace

std::vector<LinkedLaunch> link_launches(
    const Executable& executable, const std::function<std::span<const int64_t>(int segment)>& symbols_of) {
  const std::vector<LinkedStep> steps = link_steps(executable);
  std::map<std::string, int> uses;
  for (const LinkedStep& step : steps) uses[step.name] = 1;

  std::vector<LinkedLaunch> launches;
  std::vector<int> launch_of_step;
  for (auto step = steps.begin(); step != steps.end(); step += std::ssize(launches.back().members)) {
    LinkedLaunch launch{*step, executable.step(step->segment, step->position), {*step}};
    if (executable.plan) {
      const runtime::PlannedSegment& segment = executable.plan->segments[step->segment];
      const runtime::Launch& chosen =
          runtime::choose_variant(segment.steps[step->position], symbols_of(step->segment));
      const runtime::Membership& group = chosen.super_kernel;
      launch.info = runtime::info_of_launch(segment, step->position, chosen);
      launch.members.assign(step, step + std::max(group.members, 1));
      if (!group.scope.empty()) launch.name = unique_name(group.scope, uses);
      join_members_buffers(launch, group.on_chip);
    }
    launch_of_step.insert(launch_of_step.end(), launch.members.size(), static_cast<int>(launches.size()));
    launches.push_back(std::move(launch));
  }
  for (int number = 0; number < std::ssize(launches); ++number) {
    std::set<int> reads;
    for (const LinkedStep& member : launches[number].members) {
      for (const int step : member.reads) reads.insert(launch_of_step[step]);
    }
    reads.erase(number);
    launches[number].reads.assign(reads.begin(), reads.end());
  }
  return launches;
}

}  // namespace ferrule::compiler
