#pragma once

#include "expr/tensor.h"
#include "schedule/schedule.h"
#include "support/reporter.h"

namespace ferrule::io {

/// Gives a tensor from a file the type of its input, with a notice. Only what NumPy forces on its users is
/// converted: float64 to any float, float32 to bfloat16, and integers where every value fits.
Tensor convert_for_input(const Tensor& tensor, const TensorInfo& input, const Reporter& reporter);

}  // namespace ferrule::io
