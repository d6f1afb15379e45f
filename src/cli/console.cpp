#include "cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

bool bar_is_showing = false;

bool stderr_is_terminal() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void erase_bar() {
  if (std::exchange(bar_is_showing, false)) std::fputs(kEraseLine, stderr);
}

void write_lines(std::FILE* stream, std::string_view text) {
  erase_bar();
  while (true) {
    const size_t end = text.find('\n');
    std::fputs((printable(text.substr(0, end)) + "\n").c_str(), stream);
    if (end == std::string_view::npos) return;
    text.remove_prefix(end + 1);
  }
}

size_t character_count(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](unsigned char byte) { return (byte & 0xc0U) != 0x80; });
}

}  // namespace

void print_line(std::string_view text) { write_lines(stdout, text); }

void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  // One long name must not push every row across the screen.
  constexpr size_t kWidestColumn = 72;
  std::vector<size_t> widths(alignment.size(), 0);
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::min(std::max(widths[i], character_count(printable(row[i]))), kWidestColumn);
    }
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      const std::string padding(widths[i] - std::min(widths[i], character_count(cell)), ' ');
      line += (alignment[i] == '>' ? padding + cell : cell + padding) + "  ";
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_message(std::string_view label, std::string_view text) {
  std::fflush(stdout);  // Keeps the order where both streams go to one file.
  write_lines(stderr, fmt::format("{}: {}", label, text));
}

void show_progress(std::string_view stage, int64_t done, int64_t total) {
  static const bool terminal = stderr_is_terminal();
  if (!terminal) return;
  if (done >= total) return erase_bar();
  constexpr int64_t kBarWidth = 30;
  const std::string bar(std::max<int64_t>(done, 0) * kBarWidth / std::max<int64_t>(total, 1), '#');
  std::fputs(
      fmt::format("{}[{:.<{}}] {}/{} {}", kEraseLine, bar, kBarWidth, done, total, printable(stage)).c_str(),
      stderr);
  bar_is_showing = true;
}

void finish_output() {
  erase_bar();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
}

}  // namespace ferrule::cli
