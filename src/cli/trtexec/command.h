// `ferrule trtexec`: takes the command lines of NVIDIA's trtexec, and prints what scripts parse from it.
// docs/trtexec.md says where the two differ.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace ferrule::cli {

int trtexec_command(const std::vector<std::string>& words);
OptionTable trtexec_options(const std::string& name);

}  // namespace ferrule::cli
