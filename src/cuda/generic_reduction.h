#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// For a Reduce step, or for matrix work spelled out as one.
std::vector<Candidate> reduction_candidates(const StepView& view, std::span<const int64_t> symbols,
                                            size_t limit, int64_t busy_threads);

}  // namespace ferrule::cuda
