#pragma once

#include <span>
#include <vector>

#include "cuda/ampere_problem.h"

namespace ferrule::cuda {

/// At most `limit` instances of kernels/sm80_matrix.cuh, the most promising at these sizes first.
std::vector<Candidate> ampere_candidates(const StepView& view, const AmpereProblem& problem,
                                         const Target& target, std::span<const int64_t> symbols,
                                         size_t limit);

}  // namespace ferrule::cuda
