// The steps of an executable as they are launched: a super kernel's members are one.
#pragma once

#include <functional>
#include <vector>

#include "compiler/step_graph.h"

namespace ferrule::compiler {

/// Its position is that of its first step, and `reads` counts launches.
struct LinkedLaunch : LinkedStep {
  StepInfo info;
  /// One, unless it is a super kernel.
  std::vector<LinkedStep> members;
};

/// A super kernel may serve only some sizes, so `symbols_of` gives those of a segment.
std::vector<LinkedLaunch> link_launches(
    const Executable& executable, const std::function<std::span<const int64_t>(int segment)>& symbols_of);

}  // namespace ferrule::compiler
