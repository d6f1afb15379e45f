#pragma once

#include "cuda/candidates.h"
#include "cuda/super/group.h"

namespace ferrule::cuda {

/// Runs any members on the whole GPU, each tile as soon as those that it reads are done. `tuned` has each
/// member's candidates by measured time, or is empty.
std::vector<Candidate> persistent_candidates(const GroupRequest& request,
                                             std::span<const CandidateList* const> tuned = {});

}  // namespace ferrule::cuda
