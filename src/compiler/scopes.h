// Super kernel scopes, from build options and from a model's metadata.
#pragma once

#include <span>

#include "ferrule/options.h"
#include "passes/scope_map.h"

namespace ferrule::compiler {

/// Throws on a name, a key or a value that no model could make right.
void check_scopes(std::span<const SuperKernelScope> scopes);

/// Entries of one name add up, and their options win over the model's. Throws if a glob matches no node, or
/// if a node is in two scopes.
passes::ScopeMap resolve_scopes(std::span<const SuperKernelScope> scopes, const Model& model);

}  // namespace ferrule::compiler
