#include "cli/collect_arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/arguments.h"
#include "cli/tools.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

constexpr int64_t kMostMeasuredLaunches = 5000;

void add_counter_options(CLI::App& app, CollectArguments& given, std::string& application) {
  profile::CounterRequest& request = given.request;
  auto* name = app.add_option("--kernel-name", request.kernel_pattern,
                              "The start of a kernel's name, or of an engine's step or ONNX node. | parts "
                              "alternatives, and * is any text. The default is the first kernel launched");
  auto* skip = app.add_option("--launch-skip", request.launch_skip, "Matching launches to pass over first")
                   ->check(CLI::Range(int64_t{0}, int64_t{1} << 40));
  auto* count =
      app.add_option("--launch-count", request.launch_count, "Launches to measure. The default is 1")
          ->check(CLI::Range(int64_t{1}, kMostMeasuredLaunches));
  app.add_option_function<std::string>(
         "--cache-control", [&request](const std::string& word) { request.flushes_caches = word == "all"; },
         "all, the default, empties the caches before each pass; none does not")
      ->check(CLI::IsMember({"all", "none"}));
  app.add_option("--metrics,--aic-metrics", given.metrics,
                 "Groups or NVIDIA's metric names, parted by commas. The default is every group")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-o,--output", given.output, "Where to make the folder OPPROF_<timestamp>_<id>");
  auto* program = app.add_option("--application", application, "The command as one word, as msprof takes it");
  auto* config = app.add_option("--config", given.config, "Runs the one kernel that this JSON file describes")
                     ->excludes(program, name, skip, count);
  app.add_flag("--launch-only", given.launch_only,
               "Runs that kernel without counters, as for `ferrule annotate`")
      ->needs(config);
  auto* list = app.add_flag("--list-metrics", given.list_metrics,
                            "Lists a chip's metrics, or with --metrics what those words would measure")
                   ->excludes(program, config);
  app.add_option("--chip", given.chip, "GH100, sm_86 ... The default is that of the first GPU")->needs(list);
}

void add_collect_options(CLI::App& app, const std::string& name, CollectArguments& given,
                         std::string& application) {
  if (name == "counters") {
    add_counter_options(app, given, application);
  } else {
    app.add_option("-o,--output", given.output,
                   "The profile to write. The default is the first free " + name + "N.ferrule");
  }
  if (name == "annotate") app.add_flag("--cpu", given.on_cpu, "Samples host code, with Linux perf");
}

void settle_command(const std::string& name, CollectArguments& given, const std::string& application) {
  const bool needs_none = given.list_metrics || !given.config.empty();
  if (!given.command.empty() && (needs_none || !application.empty()))
    throw UsageError("give one of a command, --application, --config and --list-metrics");
  try {
    if (!application.empty()) given.command = profile::split_command_line(application);
    given.request.metrics = profile::wanted_metrics(given.metrics);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  if (given.command.empty() && !needs_none)
    throw UsageError("give the command to profile: ferrule " + name + " -- COMMAND...");
}

}  // namespace

std::optional<CollectArguments> parse_collect_arguments(const std::string& name,
                                                        const std::vector<std::string>& words) {
  CLI::App app(std::ranges::find(tools(), name, &Tool::name)->help, "ferrule " + name);
  app.footer("The command to profile comes last, after --.");
  app.prefix_command();
  CollectArguments given;
  std::string application;
  add_collect_options(app, name, given, application);

  const auto dashes = std::ranges::find(words, "--");
  try {
    std::vector<std::string> reversed(std::make_reverse_iterator(dashes), words.rend());
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  // The command may also follow the options directly, and then any -- is its own.
  given.command = app.remaining();
  if (!given.command.empty() && given.command[0].starts_with('-'))
    throw UsageError("there is no option " + in_quotes(given.command[0]));
  given.command.insert(given.command.end(),
                       given.command.empty() && dashes != words.end() ? dashes + 1 : dashes, words.end());
  if (given.output == "-") throw UsageError("--output cannot be stdout, which the command has");
  settle_command(name, given, application);
  return given;
}

OptionTable collect_options(const std::string& name) {
  CLI::App app;
  CollectArguments given;
  std::string application;
  add_collect_options(app, name, given, application);
  return options_of(app);
}

}  // namespace ferrule::cli
