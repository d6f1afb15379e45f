// Results go to stdout, and all else to stderr. Every text is made printable on its way.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::cli {

/// Writes `text` and a line end to stdout.
void print_line(std::string_view text = {});

template <class... Args>
void print_formatted(fmt::format_string<Args...> format, Args&&... args) {
  print_line(fmt::format(format, std::forward<Args>(args)...));
}

/// Prints rows in aligned columns. `alignment` has '<' or '>' for each column.
void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

/// Writes "label: text" to stderr.
void print_message(std::string_view label, std::string_view text);

/// Draws a bar on stderr, if that is a terminal. The next text erases it.
void show_progress(std::string_view stage, int64_t done, int64_t total);

/// Throws if stdout has not taken all that was written to it.
void finish_output();

}  // namespace ferrule::cli
