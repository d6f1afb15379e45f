#pragma once

#include <span>
#include <vector>

#include "compiler/describe.h"

namespace ferrule::compiler {

/// Makes one entry of the members of each super kernel. `steps` has one for each step of the plan.
std::vector<StepDescription> join_super_kernels(const runtime::Plan& plan,
                                                std::span<const StepDescription> steps);

}  // namespace ferrule::compiler
