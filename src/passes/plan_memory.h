#pragma once

#include <span>

#include "ir/program.h"

namespace ferrule::passes {

/// Fills in `segment.memory.stacking`, so that the arena is small at these sizes and right at all.
void plan_memory(Segment& segment, std::span<const int64_t> typical_symbols);

}  // namespace ferrule::passes
