#pragma once

#include "ir/graph.h"

namespace ferrule::onnx {

/// Moves guessed typical sizes to nearby ones that the model's leading requirements allow, so that an engine
/// is tuned and timed at a shape that can run. Where it finds none, a guess stays.
void fit_typical_sizes(Model& model);

}  // namespace ferrule::onnx
