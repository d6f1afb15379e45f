#pragma once

#include <span>

#include "passes/scope_map.h"
#include "support/reporter.h"

namespace ferrule::passes {

/// Reorders steps so that those of a scope are neighbours, and fills `Segment::scopes`. A scope splits where
/// no order allows that: a notice, or an error if the scope is strict. Runs before memory is planned.
void gather_scopes(std::span<Segment> segments, const ScopeMap& map, const Reporter& reporter);

}  // namespace ferrule::passes
