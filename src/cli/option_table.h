// What a command accepts, as plain data. It is read from the parsers, so that completion cannot go stale.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace ferrule::cli {

struct OptionEntry {
  enum class Value : uint8_t { None, Text, Choice, File, Folder };

  /// With their dashes. Empty for an argument that goes by its position.
  std::vector<std::string> flags;
  std::string help;
  Value value = Value::None;
  std::vector<std::string> choices;
};

using OptionTable = std::vector<OptionEntry>;

struct CommandEntry {
  std::string name;
  std::string help;
  OptionTable options;
};

OptionTable options_of(const CLI::App& app);

/// Of a parser that is not CLI11's. A flag that needs a value keeps its `=`.
OptionTable options_in_help(std::string_view help);

/// Each command of the program's parser, with the options that it or its tool has.
std::vector<CommandEntry> commands_of(const CLI::App& program);

/// False if the words only asked for help, which it has printed.
bool parse_words(CLI::App& app, const std::vector<std::string>& words);

}  // namespace ferrule::cli
