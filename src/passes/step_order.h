// For passes that reorder steps.
#pragma once

#include <set>
#include <vector>

#include "ir/program.h"

namespace ferrule::passes {

/// For each step, the earlier ones that it must follow. Only a scatter changes what was written before: other
/// steps that write one buffer write different parts of a concatenation, in any order.
std::vector<std::set<int>> prerequisites_of_steps(Segment& segment);

/// A concatenation is complete after the last of its parts, which may now be another one.
void move_results_to_last_writers(Segment& segment);

}  // namespace ferrule::passes
