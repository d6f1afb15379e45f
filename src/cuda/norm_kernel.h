#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// For a Norm step: some threads share each row, and keep it in registers if it is short and of fixed length.
std::vector<Candidate> norm_candidates(const StepView& view, std::span<const int64_t> symbols, size_t limit,
                                       int64_t busy_threads);

}  // namespace ferrule::cuda
