#pragma once

#include "ir/program.h"

namespace ferrule::passes {

/// Reorders steps so that convolutions and products that can share a launch are neighbours: a shortcut goes
/// just before the step whose epilogue reads it, and siblings, which have one input, go together.
void pair_products(Segment& segment);

}  // namespace ferrule::passes
