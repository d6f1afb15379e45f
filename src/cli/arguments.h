// The command line as plain data.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/option_table.h"
#include "ferrule/options.h"
#include "measure/timing.h"

namespace ferrule::cli {

/// A command line that no model or machine could make right. It exits with 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Arguments {
  /// The command's name.
  std::string command;
  /// The model or the engine.
  std::string path;
  BuildOptions build;
  /// The flags given that only a model can take, since an engine is already built.
  std::vector<std::string> model_flags;
  DeviceOptions where;
  std::string dump_folder;
  bool verbose = false;

  std::string output;
  /// A file, or "-" for stdout.
  std::string json;
  /// Each is NAME=FILE or FILE.
  std::vector<std::string> inputs;
  std::string data_folder;
  std::optional<double> tolerance;
  bool no_check = false;
  measure::TimingOptions timing;
  bool copies = false;
  int streams = 1;
  std::string profile;
  bool sweep = false;
  /// Of a sweep. Empty for the defaults.
  std::vector<int64_t> batches;
  std::vector<std::string> precisions;
  std::string plot;
};

/// Nothing if it has printed the help or the version instead.
std::optional<Arguments> parse_arguments(int count, const char* const* words);

std::vector<CommandEntry> all_commands();

}  // namespace ferrule::cli
