#pragma once

#include <string>
#include <vector>

#include "ferrule/options.h"

namespace ferrule::cli {

/// Joins the values of --super-kernel, NAME=GLOB, and of --super-kernel-option, NAME:KEY=VALUE, by name.
std::vector<SuperKernelScope> parse_scope_flags(const std::vector<std::string>& marks,
                                                const std::vector<std::string>& options);

}  // namespace ferrule::cli
