#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

struct CandidateList {
  /// The most promising first.
  std::vector<Candidate> ranked;
  /// A generic kernel: right at every size, and what the others are checked against.
  Candidate baseline;
};

/// Whether a convolution or a product is so thin or small that a generic kernel may beat tensor cores.
bool has_few_rows(const Step& step, std::span<const int64_t> symbols);

/// The best `limit` ways to run a step at these sizes, by the cost models.
CandidateList list_candidates(const StepView& view, const Target& target, std::span<const int64_t> symbols,
                              size_t limit);

}  // namespace ferrule::cuda
