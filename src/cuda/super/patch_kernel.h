#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// A convolution of modest depth with a map in front of it, a pooling or a depthwise convolution behind it,
/// or both.
std::vector<Candidate> patch_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
