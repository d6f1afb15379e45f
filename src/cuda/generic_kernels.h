// Kernels that are generated whole from a step's expressions. Every step has at least one.
#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// Roughly the threads that keep a large GPU busy.
constexpr int64_t kBusyThreads = 128 << 10;

/// At most `limit`, the most promising at these sizes first. Each is right at every size.
std::vector<Candidate> generic_candidates(const StepView& view, std::span<const int64_t> symbols,
                                          size_t limit, int64_t busy_threads = kBusyThreads);

}  // namespace ferrule::cuda
