#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// At most `limit` instances of kernels/attention.cuh, the most promising at these sizes first.
std::vector<Candidate> attention_candidates(const StepView& view, const Target& target,
                                            std::span<const int64_t> symbols, size_t limit);

/// A thread for each result: slow and plain.
Candidate generic_attention(const StepView& view);

}  // namespace ferrule::cuda
