// Matrix work off the tensor cores, such as depthwise convolutions and strict float32. A thread keeps a tile
// of channels by pixels in registers, and so loads each weight and each input once for many products.
#pragma once

#include <span>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// At most `limit`, the most promising first; none where the step has no such tile or too little work.
std::vector<Candidate> tiled_candidates(const StepView& view, const Target& target,
                                        std::span<const int64_t> symbols, size_t limit);

}  // namespace ferrule::cuda
