#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace ferrule::cli {

int cache_command(const std::vector<std::string>& words);
OptionTable cache_options(const std::string& name);

}  // namespace ferrule::cli
