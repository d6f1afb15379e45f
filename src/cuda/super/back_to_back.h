#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// The most steps that any of these kernels joins.
constexpr int kMostBackToBack = 4;

/// Kernels in which one step's results go straight into the next, in registers or shared memory. Empty if
/// none takes exactly these steps.
std::vector<Candidate> back_to_back_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
