#include "cli/trtexec/command.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "cli/console.h"
#include "cli/result_files.h"
#include "cli/trtexec/layers.h"
#include "cli/trtexec/log.h"
#include "cli/trtexec/performance.h"
#include "cli/trtexec/settings.h"
#include "cli/trtexec/tensors.h"
#include "ferrule/engine.h"
#include "support/text.h"

namespace ferrule::cli {
namespace trtexec {
namespace {

std::atomic<bool> is_interrupted = false;

compiler::Device open_device(const std::string& name) {
  try {
    compiler::Device device = compiler::choose_device(name);
    if (device.gpu) driver::start_device(device.gpu->ordinal);
    return device;
  } catch (const Error& error) {
    std::string text = error.what();
    if (text.ends_with("--device cpu")) text[text.rfind(' ')] = '=';
    throw Error(text);
  }
}

void log_bindings(const ReadyEngine& ready, const Options& options) {
  const Schedule& schedule = ready.executable->schedule();
  for (size_t i = 0; i < ready.inputs.size(); ++i) {
    const std::string& name = ready.engine->signature().inputs[i].name;
    const std::string* file = value_for(options.data[0].inputs, name);
    info("Using {} for input {}", file != nullptr ? "values loaded from " + *file : "random values", name);
    info("Input binding for {} with dimensions {} and type {} is created.", name,
         to_string(ready.inputs[i].dims()), trtexec_name_of(ready.inputs[i].dtype()));
  }
  for (size_t i = 0; i < schedule.main.outputs.size(); ++i) {
    info("Output binding for {} with type {} is created.", ready.engine->signature().output_names[i],
         trtexec_name_of(schedule.tensors[schedule.main.outputs[i]].dtype));
  }
}

measure::Sessions open_contexts(const ReadyEngine& ready, const Options& options) {
  // One thread runs the CPU's contexts in turn, so each may then have every core.
  const int threads =
      measure::threads_of_each(options.queries.thread_for_each_context ? options.streams : 1, 0);
  measure::Sessions sessions = measure::open_sessions(ready.executable, options.streams, threads);
  for (const auto& session : sessions) {
    if (runtime::CudaExecutor* gpu = session->cuda_executor()) gpu->uses_graphs = options.uses_graphs;
  }
  return sessions;
}

measure::Queries time_inference(const ReadyEngine& ready, const measure::Sessions& sessions,
                                const Options& options) {
  measure::QueryOptions queries = options.queries;
  if (options.is_endless) {
    queries.until = &is_interrupted;
    // A second Ctrl-C ends the program.
    std::signal(SIGINT, [](int /*signal*/) {
      is_interrupted = true;
      std::signal(SIGINT, SIG_DFL);
    });
  }
  info("Starting inference{}", options.is_endless ? ", until it is interrupted" : "");
  return measure::time_queries(sessions, ready.inputs, queries);
}

/// `failure` follows along: it is what trtexec says when the present stage fails.
void run_stages(const std::vector<std::string>& words, std::string_view& failure) {
  const Options options = parse_options(words);
  if (options.plan_version_only) return log_plan_version(options.build.load_engine);
  check_result_files(result_files(options), input_files(options));
  log_options(options);
  log_device(open_device(options.device));
  info("Ferrule version: {}", version());

  failure = "Engine set up failed";
  const ReadyEngine ready = set_up_engine(options);
  if (options.report.dump_shape_ranges) log_shape_ranges(ready.engine->signature());
  if (options.report.verbose || !(options.skip_inference || options.time_deserialize))
    log_bindings(ready, options);
  report_layers(ready, options.report);
  if (options.time_deserialize) return log_deserialization_times(ready);
  if (options.skip_inference) return info("Skipped inference phase since --skipInference is added.");

  failure = "Inference set up failed";
  const measure::Sessions sessions = open_contexts(ready, options);

  failure = "Error occurred during inference";
  report_performance(time_inference(ready, sessions, options), options);
  report_outputs(ready, *sessions.front(), options.report);
  report_layer_times(ready, *sessions.front(), options);
  save_debug_tensors(ready, *sessions.front(), options.debug);
  compare_with_references(ready, options);
}

bool passes(const std::vector<std::string>& words) {
  std::string_view failure;
  try {
    run_stages(words, failure);
    return true;
  } catch (const std::bad_alloc&) {
    write_log('E', "out of host memory");
  } catch (const std::exception& error) {
    for (const std::string& line : split(error.what(), '\n')) write_log('E', line);
  }
  if (!failure.empty()) write_log('E', failure);
  return false;
}

}  // namespace
}  // namespace trtexec

int trtexec_command(const std::vector<std::string>& words) {
  const auto print_verdict = [&](std::string_view verdict) {
    print_line(printable(fmt::format("&&&& {} Ferrule.trtexec [Ferrule v{}] # ferrule-trtexec {}", verdict,
                                     version(), fmt::join(words, " "))));
    std::fflush(stdout);
  };
  print_verdict("RUNNING");
  const bool wants_help = std::any_of(
      words.begin(), words.end(), [](const std::string& word) { return word == "--help" || word == "-h"; });
  if (wants_help || words.empty()) print_line(trtexec::help_text());
  if (wants_help) return 0;
  const bool has_passed = words.empty() || trtexec::passes(words);
  print_verdict(has_passed ? "PASSED" : "FAILED");
  return has_passed ? 0 : 1;
}

OptionTable trtexec_options(const std::string& /*name*/) { return options_in_help(trtexec::help_text()); }

}  // namespace ferrule::cli
