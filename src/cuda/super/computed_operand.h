#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// A map, a pooling or a depthwise convolution, computed in the loader of the product or pointwise
/// convolution behind it.
std::vector<Candidate> computed_operand_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
