#include "cli/bench.h"

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/subject.h"
#include "compiler/options.h"
#include "measure/queries.h"
#include "measure/step_profile.h"
#include "profile/model/store.h"
#include "profile/render/text.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

std::string summary_text(const measure::Summary& us) {
  const bool slow = us.median >= 1e4;
  const double scale = slow ? 1e-3 : 1;
  return fmt::format("median {:.1f} {} (min {:.1f}, mean {:.1f}, p90 {:.1f}, p99 {:.1f}, max {:.1f})",
                     us.median * scale, slow ? "ms" : "us", us.min * scale, us.mean * scale, us.p90 * scale,
                     us.p99 * scale, us.max * scale);
}

void print_result(const BenchResult& result, bool built, bool on_gpu) {
  std::vector<std::vector<std::string>> rows = {{"Device", result.device}, {"Precision", result.precision}};
  for (const TensorInfo& input : result.inputs) {
    rows.push_back({"Input", fmt::format("{} {} {}", in_quotes(input.name), name_of(input.dtype),
                                         to_string(input.shape))});
  }
  rows.push_back({built ? "Built in" : "Loaded in", fmt::format("{:.2f} s", result.build_s)});
  rows.push_back({"Accuracy", result.accuracy
                                  ? fmt::format("relative error {:.1e} against unfused fp32, on {}",
                                                result.accuracy->relative_error, result.accuracy->compared)
                                  : "not checked"});
  rows.push_back({"Throughput", fmt::format("{:.1f} runs/s, over {} on {}", result.throughput_qps,
                                            counted(result.runs, "run"), counted(result.streams, "stream"))});
  rows.push_back({"Compute", summary_text(result.compute_us)});
  if (result.latency_us) {
    rows.push_back({"Latency", summary_text(*result.latency_us)});
    rows.push_back({"Copies", "included in throughput and latency, from and to pinned host memory"});
  } else {
    rows.push_back({"Copies", on_gpu ? "not included: inputs and outputs stay on the GPU (see --copies)"
                                     : "not included: the CPU needs none"});
  }
  print_table("<<", rows);
}

void report_accuracy(const measure::Accuracy& accuracy) {
  using Verdict = measure::Accuracy::Verdict;
  constexpr std::string_view kAdvice = "`ferrule check` with the same options names the node that goes wrong";
  if (accuracy.verdict == Verdict::Failure) {
    fail(
        "the engine's result is wrong, so it was not timed: {}. {}; --tolerance or --no-check overrules this",
        accuracy.problem, kAdvice);
  }
  if (accuracy.verdict == Verdict::Warning)
    print_message("warning", fmt::format("{}. {}", accuracy.problem, kAdvice));
}

void profile_steps(const Arguments& arguments, const compiler::Engine& engine, compiler::Session& session,
                   std::span<const Tensor> inputs) {
  profile::Profile steps =
      measure::profile_of_steps(session.executable(), measure::time_steps(session, inputs, arguments.timing));
  steps.tool = "ferrule bench";
  steps.subject = arguments.path;
  const int threads = measure::threads_of_each(arguments.streams, arguments.where.threads);
  steps.devices = {measure::profiled_device(engine.device(), threads)};
  if (arguments.streams > 1) steps.notices.emplace_back("The steps were timed with one stream running.");
  profile::save(steps, arguments.profile);
  for (const std::string& notice : steps.notices) print_message("note", notice);
  if (arguments.json == "-") return;
  const std::string table = profile::steps_text(steps, profile::make_report(steps));
  print_line("\n" + table.substr(0, table.find_last_not_of('\n') + 1));
}

}  // namespace

Benched check_and_time(const Arguments& arguments) {
  // Starting CUDA takes as long for any program, so it is no part of the build's time.
  if (const auto gpu = compiler::choose_device(arguments.where.device).gpu)
    driver::start_device(gpu->ordinal);

  BenchResult result;
  const Stopwatch reading;
  Subject subject(arguments);
  result.build_s = reading.seconds();
  const std::vector<Tensor> inputs = subject.given_or_random_inputs();
  const Stopwatch building;
  const compiler::Engine& engine = *subject.engine();
  measure::Sessions sessions =
      measure::open_sessions(subject.executable_for(inputs), arguments.streams, arguments.where.threads);
  result.build_s += building.seconds();

  result.device = engine.device().description();
  result.precision = compiler::precision_of(engine.options_in_use());
  for (size_t i = 0; i < inputs.size(); ++i) {
    result.inputs.push_back(
        {subject.signature().inputs[i].name, inputs[i].dtype(), to_shape(inputs[i].dims())});
  }
  if (engine.options_in_use().placeholder_scales) {
    print_message("warning", "the output is not checked, since the int8 scales are placeholders");
  } else if (!arguments.no_check) {
    compiler::Session& session = *sessions.front();
    // The second run is the one that a GPU replays as a graph, as it does every timed run.
    if (engine.device().gpu) session.runner().run(inputs);
    result.accuracy =
        measure::check_accuracy(engine, inputs, session.runner().run(inputs), arguments.tolerance);
    report_accuracy(*result.accuracy);
  }

  const measure::Timing timing = measure::time_compute(sessions, inputs, arguments.timing);
  result.streams = arguments.streams;
  result.runs = std::ssize(timing.run_us);
  result.compute_us = measure::summarize(timing.run_us);
  result.throughput_qps = timing.runs_per_s;
  if (arguments.copies && engine.device().gpu) {
    const measure::Queries queries = measure::time_queries(sessions, inputs, {arguments.timing});
    result.latency_us = measure::summarize(queries.each(&measure::Query::latency_us));
    result.throughput_qps = queries.per_second();
  }
  return {std::move(result), subject.is_model(), subject.engine(), std::move(sessions), inputs};
}

void bench_command(const Arguments& arguments) {
  if (arguments.sweep) return sweep_command(arguments);
  const Benched benched = check_and_time(arguments);
  if (arguments.json != "-")
    print_result(benched.result, benched.was_built, benched.engine->device().gpu.has_value());
  if (!arguments.json.empty()) write_json(arguments.json, benched.result);
  if (!arguments.profile.empty())
    profile_steps(arguments, *benched.engine, *benched.sessions.front(), benched.inputs);
}

}  // namespace ferrule::cli
