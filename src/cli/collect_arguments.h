// The command lines of the commands that profile another program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/option_table.h"
#include "profile/collect/counters.h"

namespace ferrule::cli {

struct CollectArguments {
  std::vector<std::string> command;
  /// A file, or for `counters` a folder. Empty for the default.
  std::string output;
  bool on_cpu = false;

  profile::CounterRequest request;
  /// The words of --metrics.
  std::vector<std::string> metrics;
  std::string config;
  bool launch_only = false;
  bool list_metrics = false;
  std::string chip;
};

/// `name` is "trace", "counters" or "annotate". Nothing if it has printed the help instead.
std::optional<CollectArguments> parse_collect_arguments(const std::string& name,
                                                        const std::vector<std::string>& words);

OptionTable collect_options(const std::string& name);

}  // namespace ferrule::cli
