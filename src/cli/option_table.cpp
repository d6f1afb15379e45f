#include "cli/option_table.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/arguments.h"
#include "cli/tools.h"

namespace ferrule::cli {
namespace {

/// The members of a set, as in "TEXT:{csv,json}", or the words of a help that is a list: "a, b or c [a]".
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (const size_t brace = type.find('{'); brace != std::string::npos)
    return CLI::detail::split(type.substr(brace + 1, type.find('}') - brace - 1), ',');
  const std::string& help = option.get_description();
  if (help.find(" or ") == std::string::npos) return {};
  std::vector<std::string> choices;
  const std::string list = CLI::detail::find_and_replace(help.substr(0, help.find(" [")), " or ", ",");
  for (const std::string& item : CLI::detail::split(list, ',')) {
    const std::string word = CLI::detail::trim_copy(item);
    if (word.find(' ') != std::string::npos) return {};
    // Capitals stand for something to fill in, as in cuda:N.
    if (word == CLI::detail::to_lower(word)) choices.push_back(word);
  }
  return choices;
}

OptionEntry::Value kind_of_value(const CLI::Option& option) {
  using Value = OptionEntry::Value;
  if (option.get_items_expected_max() == 0) return Value::None;
  const std::string type = option.get_type_name();
  if (type == "DIR") return Value::Folder;
  return type.empty() || type == "TEXT" || type.find("FILE") != std::string::npos ? Value::File : Value::Text;
}

}  // namespace

OptionTable options_of(const CLI::App& app) {
  OptionTable table;
  for (const CLI::Option* option : app.get_options()) {
    OptionEntry entry{{}, option->get_description(), kind_of_value(*option), choices_of(*option)};
    if (!entry.choices.empty()) entry.value = OptionEntry::Value::Choice;
    for (const std::string& name : option->get_snames()) entry.flags.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) entry.flags.push_back("--" + name);
    table.push_back(std::move(entry));
  }
  return table;
}

OptionTable options_in_help(std::string_view help) {
  OptionTable table;
  constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  for (size_t start = help.find("--"); start != std::string_view::npos; start = help.find("--", start + 2)) {
    size_t end = std::min(help.find_first_not_of(kNameLetters, start + 2), help.size());
    if (help.substr(end).starts_with('=')) ++end;
    const std::vector<std::string> flags = {std::string(help.substr(start, end - start))};
    if (std::ranges::count(table, flags, &OptionEntry::flags) == 0) table.push_back({.flags = flags});
  }
  return table;
}

std::vector<CommandEntry> commands_of(const CLI::App& program) {
  std::vector<CommandEntry> commands;
  for (const CLI::App* command : program.get_subcommands([](const CLI::App* /*any*/) { return true; })) {
    const std::string& name = command->get_name();
    const auto tool = std::ranges::find(tools(), name, &Tool::name);
    const bool has_own_parser = tool != tools().end() && tool->options != nullptr;
    commands.push_back(
        {name, command->get_description(), has_own_parser ? tool->options(name) : options_of(*command)});
  }
  return commands;
}

bool parse_words(CLI::App& app, const std::vector<std::string>& words) {
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  for (const CLI::Option* option : app.get_options()) {
    // An unset shell variable must not pass for the default.
    if (std::ranges::count(option->results(), "") > 0) throw UsageError(option->get_name() + " is empty");
  }
  return true;
}

}  // namespace ferrule::cli
