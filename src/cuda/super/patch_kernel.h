#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// A convolution of modest depth with the pooling or the depthwise convolution behind it, and the map in
/// front of it if the group starts with one.
std::vector<Candidate> patch_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
