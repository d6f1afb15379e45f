#pragma once

#include "passes/editing.h"
#include "passes/fuse.h"

namespace ferrule::passes {

/// The views that only matrix work reads, and whose strides suit it, so that they need no copy.
/// With `picks_matrices`, also the lookups that pick a product's second operand from a constant table.
std::map<ValueId, OperandWindow> find_operand_windows(const Graph& graph, const Uses& uses,
                                                      const Concatenations& concatenations,
                                                      bool picks_matrices);

}  // namespace ferrule::passes
