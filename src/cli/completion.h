// Prints a shell's script for completing Ferrule's commands and options.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace ferrule::cli {

int completion_command(const std::vector<std::string>& words);
OptionTable completion_options(const std::string& name);

}  // namespace ferrule::cli
