#include "cli/completion.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/arguments.h"
#include "cli/console.h"

namespace ferrule::cli {
namespace {

using CommandTable = std::vector<CommandEntry>;
using OptionValue = OptionEntry::Value;

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

/// What completes a word that is no flag and no flag's value: the choices, or else files.
std::string positional_choices(const CommandEntry& command) {
  for (const OptionEntry& option : command.options) {
    if (option.flags.empty()) return fmt::to_string(fmt::join(option.choices, " "));
  }
  return {};
}

constexpr std::string_view kBashScript = R"bash(_ferrule() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} flags= choices= kind=File
  # Bash parts --flag=value into three words.
  if [[ $word == = ]]; then word=; elif [[ $before == = ]]; then before=${{COMP_WORDS[COMP_CWORD-2]}}; fi
  if ((COMP_CWORD == 1)); then
    flags='--help --version' kind=Choice choices='{}'
  elif [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " != *' -- '* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  [[ $word == -* && -n $flags ]] && kind=Choice choices=$flags
  COMPREPLY=()
  case $kind in
    Choice) mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word") ;;
    File) compopt -o default ;;
    Folder) compopt -o dirnames ;;
  esac
  [[ ${{COMPREPLY[0]-}} != *= ]] || compopt -o nospace
}}
complete -F _ferrule ferrule)bash";

std::string bash_value(const OptionEntry& option) {
  switch (option.value) {
    case OptionValue::Choice: return fmt::format("kind=Choice choices='{}'", fmt::join(option.choices, " "));
    case OptionValue::File: return "kind=File";
    case OptionValue::Folder: return "kind=Folder";
    default: return "kind=Text";
  }
}

std::string bash_script(const CommandTable& commands) {
  std::vector<std::string> names;
  std::string cases;
  for (const CommandEntry& command : commands) {
    names.push_back(command.name);
    std::vector<std::string> flags;
    std::string values;
    for (const OptionEntry& option : command.options) {
      flags.insert(flags.end(), option.flags.begin(), option.flags.end());
      if (option.value == OptionValue::None || option.flags.empty()) continue;
      values += fmt::format("          {}) {} ;;\n", fmt::join(option.flags, "|"), bash_value(option));
    }
    if (const std::string choices = positional_choices(command); !choices.empty())
      values += fmt::format("          *) kind=Choice choices='{}' ;;\n", choices);
    cases += fmt::format("      {})\n        flags='{}'\n        case $before in\n{}        esac ;;\n",
                         command.name, fmt::join(flags, " "), values);
  }
  return fmt::format(kBashScript, fmt::join(names, " "), cases);
}

// The last line serves both ways of loading it: as a file on $fpath, and by `source`.
constexpr std::string_view kZshScript = R"zsh(#compdef ferrule
_ferrule() {{
  if ((CURRENT == 2)); then
    local -a commands=(
{}    )
    [[ $PREFIX == -* ]] && compadd -- --help --version || _describe command commands
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _ferrule ]]; then _ferrule "$@"; else compdef _ferrule ferrule; fi)zsh";

std::string zsh_word(const std::string& text) {
  return "'" + CLI::detail::find_and_replace(text, "'", R"('\'')") + "'";
}

std::string zsh_specification(const std::string& flag, const OptionEntry& option) {
  if (flag.ends_with('=')) return "*" + flag + "-:value:_files";
  const bool takes_equals = option.value != OptionValue::None && flag.starts_with("--");
  std::string start =
      fmt::format("*{}{}[{}]", flag, takes_equals ? "=" : "", with_backslashes(option.help, "[]:\\"));
  switch (option.value) {
    case OptionValue::None: return start;
    case OptionValue::Choice: return fmt::format("{}:value:({})", start, fmt::join(option.choices, " "));
    case OptionValue::File: return start + ":file:_files";
    case OptionValue::Folder: return start + ":folder:_files -/";
    default: return start + ":value: ";
  }
}

std::string zsh_script(const CommandTable& commands) {
  std::string names;
  std::string cases;
  for (const CommandEntry& command : commands) {
    names += fmt::format("      {}\n", zsh_word(command.name + ":" + command.help));
    cases += fmt::format("    {}) _arguments -S \\\n", command.name);
    for (const OptionEntry& option : command.options) {
      for (const std::string& flag : option.flags)
        cases += fmt::format("      {} \\\n", zsh_word(zsh_specification(flag, option)));
    }
    const std::string choices = positional_choices(command);
    cases +=
        choices.empty() ? "      '*:file:_files' ;;\n" : fmt::format("      ':value:({})' ;;\n", choices);
  }
  return fmt::format(kZshScript, names, cases);
}

std::string fish_word(std::string_view text) { return "'" + with_backslashes(text, "'\\") + "'"; }

std::string fish_option(const OptionEntry& option) {
  std::string text;
  for (const std::string& flag : option.flags) {
    text += flag.starts_with("--") ? " -l " + flag.substr(2, flag.find('=') - 2) : " -s " + flag.substr(1);
  }
  if (!option.help.empty()) text += " -d " + fish_word(option.help);
  switch (option.value) {
    case OptionValue::None: return option.flags[0].ends_with('=') ? text + " -r -F" : text;
    case OptionValue::Choice: return fmt::format("{} -x -a '{}'", text, fmt::join(option.choices, " "));
    case OptionValue::File: return text + " -r -F";
    case OptionValue::Folder: return text + " -x -a '(__fish_complete_directories)'";
    default: return text + " -x";
  }
}

std::string fish_script(const CommandTable& commands) {
  std::string script = R"fish(function __ferrule_command_is
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end
complete -c ferrule -n __ferrule_command_is -l help
complete -c ferrule -n __ferrule_command_is -l version)fish";
  for (const CommandEntry& command : commands) {
    script += fmt::format("\ncomplete -c ferrule -n __ferrule_command_is -f -a {} -d {}", command.name,
                          fish_word(command.help));
    const std::string start = fmt::format("\ncomplete -c ferrule -n '__ferrule_command_is {}'", command.name);
    for (const OptionEntry& option : command.options) {
      if (!option.flags.empty()) script += start + fish_option(option);
    }
    if (const std::string choices = positional_choices(command); !choices.empty())
      script += fmt::format("{} -f -a '{}'", start, choices);
  }
  return script;
}

struct CompletionCommandLine {
  CompletionCommandLine() {
    app.add_option("SHELL", shell, "The shell")->check(CLI::IsMember({"bash", "zsh", "fish"}))->required();
    app.footer("For example, add this to ~/.bashrc: source <(ferrule completion bash)");
  }

  CLI::App app{"Print a shell's script for completing commands and options", "ferrule completion"};
  std::string shell;
};

}  // namespace

int completion_command(const std::vector<std::string>& words) {
  CompletionCommandLine given;
  if (!parse_words(given.app, words)) return 0;
  const auto script = given.shell == "bash" ? bash_script : given.shell == "zsh" ? zsh_script : fish_script;
  print_line(script(all_commands()));
  return 0;
}

OptionTable completion_options(const std::string& /*name*/) {
  return options_of(CompletionCommandLine().app);
}

}  // namespace ferrule::cli
