// The commands that read profiles.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace ferrule::cli {

int report_command(const std::vector<std::string>& words);
int compare_command(const std::vector<std::string>& words);

OptionTable report_options(const std::string& name);

}  // namespace ferrule::cli
