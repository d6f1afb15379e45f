#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ferrule/options.h"

namespace ferrule::cli {

/// Each text is NAME:1x3x224x224, and a name may hold colons itself. Errors name `flag`.
InputShapes parse_shapes(std::string_view flag, const std::vector<std::string>& texts);

}  // namespace ferrule::cli
