#pragma once

#include <string>
#include <vector>

#include "expr/tensor.h"

namespace ferrule::testing {

/// Describes the first place where two lists of tensors part; empty if they agree. Types, shapes, integers,
/// infinities and NaNs must match. Other floats may differ by `tolerance` times the largest finite magnitude
/// in the expected tensor, or times 1 if that is larger.
std::string first_difference(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual,
                             double tolerance);

}  // namespace ferrule::testing
