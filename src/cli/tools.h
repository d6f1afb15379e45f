// The commands that take no model. Each parses its own command line, and throws on failure.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace ferrule::cli {

struct Tool {
  std::string name;
  /// Its line in `ferrule --help`.
  std::string help;
  /// Gets the words after the name, and returns the exit status.
  int (*run)(const std::vector<std::string>& words);
  /// Gets the name. Null if it has no options.
  OptionTable (*options)(const std::string& name) = nullptr;
};

const std::vector<Tool>& tools();

}  // namespace ferrule::cli
