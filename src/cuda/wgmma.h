// The wgmma instruction names each of its registers, so it has to be spelled out for each width.
#pragma once

#include <string>
#include <string_view>

#include "expr/dtype.h"

namespace ferrule::cuda {

/// Defines `name(sums, a, b, adds)` for 64 rows. Both operands lie in shared memory, with their depth dense.
/// With an 8-bit `dtype`, `b` is int8 and the sums are int32.
std::string wgmma_function(std::string_view name, DType dtype, int columns);

/// The same, but `a` is four registers, and `b` may have its columns dense instead.
std::string wgmma_function_of_registers(std::string_view name, DType dtype, int columns,
                                        bool has_dense_columns = true);

/// For a transposed product: the registers hold weights, and `dtype` is that of `b`, whose depth is dense.
std::string wgmma_function_of_weights(std::string_view name, DType dtype, int columns);

}  // namespace ferrule::cuda
