#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// Every chip with clusters allows 8.
inline int most_chain_blocks(const Target& target) { return target.architecture >= 90 ? 8 : 1; }

/// Runs all members in one block or one cluster. Tensors between them stay in shared memory where they fit.
std::vector<Candidate> chain_candidates(const GroupRequest& request);

/// Whether the work is so little that a few multiprocessors should be quicker than launches.
bool suits_a_chain(const GroupRequest& request);

}  // namespace ferrule::cuda
