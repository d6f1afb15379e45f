#include "cli/scope_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/arguments.h"
#include "support/text.h"

namespace ferrule::cli {

std::vector<SuperKernelScope> parse_scope_flags(const std::vector<std::string>& marks,
                                                const std::vector<std::string>& options) {
  std::vector<SuperKernelScope> scopes;
  const auto named = [&](const std::string& name) -> SuperKernelScope& {
    const auto found = std::ranges::find(scopes, name, &SuperKernelScope::name);
    return found != scopes.end() ? *found : scopes.emplace_back(SuperKernelScope{name});
  };
  for (const std::string& mark : marks) {
    const size_t equals = mark.find('=');
    if (equals == std::string::npos || equals + 1 == mark.size()) {
      throw UsageError(fmt::format("--super-kernel takes NAME=GLOB, such as sk1='/layer1/*', but got {}",
                                   in_quotes(mark)));
    }
    named(mark.substr(0, equals)).nodes.push_back(mark.substr(equals + 1));
  }
  for (const std::string& option : options) {
    const size_t colon = option.find(':');
    const size_t equals = option.find('=', colon);
    if (equals == std::string::npos) {
      throw UsageError(fmt::format(
          "--super-kernel-option takes NAME:KEY=VALUE, such as sk1:strict=1, but got {}", in_quotes(option)));
    }
    named(option.substr(0, colon)).options[option.substr(colon + 1, equals - colon - 1)] =
        option.substr(equals + 1);
  }
  return scopes;
}

}  // namespace ferrule::cli
