#include "cli/report.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/tools.h"
#include "profile/import/import.h"
#include "profile/render/csv.h"
#include "profile/render/html.h"
#include "profile/render/json.h"
#include "profile/render/op_statistic.h"
#include "profile/render/perfetto.h"
#include "profile/render/text.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

/// What both commands take: profiles, their iterations, and where the result goes.
class ReportOptions {
 public:
  explicit ReportOptions(const std::string& command)
      : app(std::ranges::find(tools(), command, &Tool::name)->help, "ferrule " + command) {
    std::vector<std::string> formats = {"table", "csv", "json", "html"};
    if (command == "report") formats.insert(formats.end(), {"perfetto", "op-statistic"});
    app.add_option("--format", format, "The default follows the ending of FILE, and else is table")
        ->check(CLI::IsMember(formats));
    app.add_option("-o,--output", output_, "Write there instead of to stdout")->type_name("FILE");
    app.add_flag("--all", shows_all_, "Show every row and whole names in a table");
    if (command == "report") {
      app.add_option("PROFILE", a_path, "A file, a folder, or - for stdin")->type_name("")->required();
      app.add_option("--iterations", iterations, "How many inferences it holds")->type_name("N");
      return;
    }
    app.add_option("A", a_path, "The profile to compare against")->type_name("")->required();
    app.add_option("B", b_path, "The other profile")->type_name("")->required();
    app.add_option("--iterations", iterations, "How many inferences both hold, or each")
        ->type_name("N|NA,NB");
    app.add_option("--fail-if-slower", gate, "Exit with 1 if B takes more than this much longer than A")
        ->type_name("PERCENT");
  }

  /// False if the words only asked for help.
  bool parse(const std::vector<std::string>& words) {
    if (!parse_words(app, words)) return false;
    for (const char* ending : {"csv", "json", "html"}) {
      if (format.empty() && output_.ends_with(std::string(".") + ending)) format = ending;
    }
    if (output_ != "-") check_writable(output_);
    return true;
  }

  profile::Profile read(const std::string& path) const {
    std::error_code error;
    if (std::filesystem::is_regular_file(output_, error) &&
        std::filesystem::equivalent(path, output_, error)) {
      throw UsageError(fmt::format("--output would overwrite the profile {}", in_quotes(path)));
    }
    return profile::read_profile(path == "-" ? "/dev/stdin" : path);
  }

  size_t most_rows() const { return shows_all_ ? SIZE_MAX : 20; }

  /// The renderers have escaped all that needs it.
  void stream(const std::function<void(const Sink&)>& produce) const {
    if (output_ != "-") return stream_to_file(output_, produce);
    produce([](std::string_view piece) { std::fwrite(piece.data(), 1, piece.size(), stdout); });
  }

  void write(const std::string& text) const {
    stream([&text](const Sink& sink) { sink(text); });
  }

  /// A table of numbers has no room for them.
  void print_notices(const std::vector<std::string>& notices) const {
    if (format != "csv" && format != "perfetto" && format != "op-statistic") return;
    for (const std::string& notice : notices) print_message("note", printable(notice));
  }

  CLI::App app;
  std::string format;
  /// `report` has only the first.
  std::string a_path;
  std::string b_path;
  std::string iterations;
  std::string gate;

 private:
  std::string output_ = "-";
  bool shows_all_ = false;
};

std::optional<int64_t> parse_iterations(std::string_view text) {
  if (text.empty()) return std::nullopt;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  // Of "1,003", which is no pair.
  if (error != std::errc() || end != text.end() || count < 1 || text.front() == '0') {
    throw UsageError(
        fmt::format("--iterations has {}, which is no plain whole number from 1", in_quotes(text)));
  }
  return count;
}

double parse_percent(std::string_view text) {
  if (text.ends_with('%')) text.remove_suffix(1);
  double percent = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), percent);
  if (error != std::errc() || end != text.end() || !std::isfinite(percent) || percent < 0) {
    throw UsageError(
        fmt::format("--fail-if-slower is {}, but must be a percentage of 0 or more", in_quotes(text)));
  }
  return percent;
}

void enforce_gate(const profile::Comparison& comparison, double percent) {
  if (comparison.a.report.is_incomplete || comparison.b.report.is_incomplete) {
    fail("--fail-if-slower cannot judge: the profile of {} is incomplete",
         comparison.a.report.is_incomplete ? "A" : "B");
  }
  if (comparison.a.report.iterations.has_value() != comparison.b.report.iterations.has_value()) {
    fail("--fail-if-slower cannot judge: only one profile shows its iterations, so give --iterations");
  }
  // Exactly at the limit, rounding must not decide.
  constexpr double kRounding = 1e-9;
  const auto passes = [&](double gain_percent) { return -gain_percent <= percent + kRounding; };
  if (passes(comparison.gain_percent) !=
      passes(comparison.plain_gain_percent.value_or(comparison.gain_percent)))
    fail(
        "--fail-if-slower cannot judge: overlap decides, which only one profile shows, so give two "
        "timelines");
  if (passes(comparison.gain_percent)) return;
  fail("B is {:.2f}% slower than A, and --fail-if-slower allows {}%{}", -comparison.gain_percent, percent,
       comparison.noise == profile::Noise::Within
           ? "; that is within the noise, so measure for longer or allow more"
           : "");
}

}  // namespace

int report_command(const std::vector<std::string>& words) {
  ReportOptions options("report");
  if (!options.parse(words)) return 0;
  const std::optional<int64_t> count = parse_iterations(options.iterations);

  const profile::Profile content = options.read(options.a_path);
  const profile::Report report = profile::make_report(content, count);
  options.print_notices(report.notices);
  if (options.format == "perfetto") {
    options.stream([&content](const Sink& sink) { profile::write_perfetto(content, sink); });
  } else if (options.format == "html") {
    options.write(profile::report_html(content, report));
  } else if (options.format == "json") {
    options.write(profile::report_json(content, report));
  } else if (options.format == "csv") {
    options.write(profile::report_csv(content, report));
  } else if (options.format == "op-statistic") {
    options.write(profile::op_statistic_csv(content, report));
  } else {
    options.write(profile::report_text(content, report, options.most_rows()));
  }
  return 0;
}

int compare_command(const std::vector<std::string>& words) {
  ReportOptions options("compare");
  if (!options.parse(words)) return 0;
  const std::string& a_path = options.a_path;
  const std::string& b_path = options.b_path;
  const std::string& iterations = options.iterations;
  const size_t comma = iterations.find(',');
  const std::optional<int64_t> a_count = parse_iterations(iterations.substr(0, comma));
  const std::optional<int64_t> b_count = parse_iterations(iterations.substr(comma + 1));
  const double allowed_percent = options.gate.empty() ? 0 : parse_percent(options.gate);

  const auto file_name = [](const std::string& path) {
    return std::filesystem::path(path).filename().string();
  };
  const auto label_of = [&](const std::string& path) {
    return file_name(path).empty() || file_name(a_path) == file_name(b_path) ? path : file_name(path);
  };
  const profile::Profile a = options.read(a_path);
  const profile::Profile b = options.read(b_path);
  const profile::Comparison comparison = profile::compare(label_of(a_path), profile::make_report(a, a_count),
                                                          label_of(b_path), profile::make_report(b, b_count));
  options.print_notices(comparison.notices);
  if (options.format == "html") {
    options.write(profile::comparison_html(a, b, comparison));
  } else if (options.format == "json") {
    options.write(profile::comparison_json(comparison));
  } else if (options.format == "csv") {
    options.write(profile::comparison_csv(comparison));
  } else {
    options.write(profile::comparison_text(comparison, options.most_rows()));
  }
  if (!options.gate.empty()) enforce_gate(comparison, allowed_percent);
  return 0;
}

OptionTable report_options(const std::string& name) { return options_of(ReportOptions(name).app); }

}  // namespace ferrule::cli
