#pragma once

#include "runtime/plan.h"

namespace ferrule::runtime {

/// Throws unless every index and count in a plan is in range, so that the host can walk it safely. What its
/// kernels do cannot be checked.
void validate(const Plan& plan);

}  // namespace ferrule::runtime
