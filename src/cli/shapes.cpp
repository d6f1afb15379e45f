#include "cli/shapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "cli/arguments.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

std::string_view without_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::optional<std::vector<int64_t>> parse_dims(std::string_view text) {
  std::vector<int64_t> dims;
  if (without_spaces(text) == "scalar") return dims;
  while (true) {
    text = without_spaces(text);
    int64_t size = -1;
    text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), size).ptr - text.data());
    if (size < 0) return std::nullopt;
    dims.push_back(size);
    text = without_spaces(text);
    if (text.empty()) return dims;
    const size_t before = text.size();
    for (const std::string_view separator : {"x", "X", ",", "×"}) {
      if (text.size() == before && text.starts_with(separator)) text.remove_prefix(separator.size());
    }
    if (text.size() == before) return std::nullopt;
  }
}

}  // namespace

InputShapes parse_shapes(std::string_view flag, const std::vector<std::string>& texts) {
  InputShapes shapes;
  for (const std::string& text : texts) {
    const size_t colon = text.rfind(':');
    const auto dims =
        colon == std::string::npos ? std::nullopt : parse_dims(std::string_view(text).substr(colon + 1));
    if (!dims || colon == 0) {
      throw UsageError(fmt::format("{} takes one input's name and sizes, as in input:1x3x224x224, but got {}",
                                   flag, in_quotes(text)));
    }
    const std::string name = text.substr(0, colon);
    if (!shapes.emplace(name, *dims).second) {
      throw UsageError(fmt::format("{} is given twice for input {}", flag, in_quotes(name)));
    }
  }
  return shapes;
}

}  // namespace ferrule::cli
