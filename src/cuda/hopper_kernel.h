#pragma once

#include <span>
#include <vector>

#include "cuda/matrix_problem.h"

namespace ferrule::cuda {

/// At most `limit` instances of kernels/sm90_matrix.cuh, the most promising at these sizes first.
std::vector<Candidate> hopper_candidates(const StepView& view, const MatrixProblem& problem,
                                         const Target& target, std::span<const int64_t> symbols,
                                         size_t limit);

}  // namespace ferrule::cuda
