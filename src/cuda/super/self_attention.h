#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// For Hopper: a product and the attention whose queries, keys and values it makes, which never reach memory.
std::vector<Candidate> self_attention_candidates(const GroupRequest& request);

}  // namespace ferrule::cuda
