#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// Hopper's kernels for up to four matrix steps, of which each takes the rows of another from
/// registers: a bottleneck's 3x3 and 1x1 with the next block's 1x1, or an MLP.
std::vector<Candidate> chained_product_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
