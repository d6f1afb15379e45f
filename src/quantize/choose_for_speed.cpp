#include <algorithm>

#include "measure/statistics.h"
#include "measure/step_profile.h"
#include "quantize/choose_layers.h"
#include "support/text.h"

namespace ferrule::quantize {
namespace {

constexpr measure::TimingOptions kTrialTiming{.warmup_s = 0.05, .duration_s = 0.2, .iterations = 5};

std::map<std::string, double> layer_times(const compiler::Executable& executable,
                                          std::span<const measure::SteppedRun> runs, const Globs& layers) {
  std::map<std::string, double> times;
  for (const measure::SteppedRun& run : runs) {
    for (const SegmentTimes& segment : run.segments) {
      double pending_us = 0;
      for (int position = 0; position < std::ssize(segment.step_ns); ++position) {
        pending_us += segment.step_ns[position] / 1e3 / static_cast<double>(runs.size());
        const StepInfo& step = executable.step(segment.segment, position);
        if (step.kind != "conv" && step.kind != "matmul") continue;
        Globs own;
        for (const std::string& node : step.onnx_nodes) {
          if (std::ranges::find(layers, glob_for(node)) != layers.end()) own.push_back(glob_for(node));
        }
        for (const std::string& layer : own) times[layer] += pending_us / static_cast<double>(own.size());
        pending_us = 0;
      }
    }
  }
  return times;
}

/// Nothing if the device cannot run what is being built.
std::optional<TimedChoice> time_keeping(const Choice& choice, const Sample& inputs, Globs kept) {
  BuildOptions options = choice.options;
  options.keep_fp16.insert(options.keep_fp16.end(), kept.begin(), kept.end());
  DeviceOptions quiet = choice.where;
  quiet.on_notice = nullptr;
  const auto engine = compiler::Engine::build(choice.source, std::move(options), quiet,
                                              {.progress = choice.reporter.progress});
  if (engine->file().options.target != engine->options_in_use().target) return std::nullopt;
  const auto executable = engine->executable_for(inputs);
  const measure::Sessions sessions = measure::open_sessions(executable, 1, quiet.threads);
  const double whole_us =
      measure::summarize(measure::time_compute(sessions, inputs, kTrialTiming).run_us).median;
  choice.reporter.detail(
      fmt::format("{:.1f} us with {} in fp16", whole_us, counted(std::ssize(kept), "layer")));
  return TimedChoice{
      std::move(kept), whole_us,
      layer_times(*executable, measure::time_steps(*sessions[0], inputs, kTrialTiming), choice.layers)};
}

}  // namespace

Globs layers_for_speed(const Choice& choice) {
  const Sample inputs = random_sample(choice.source, choice.options);
  std::optional<TimedChoice> integers = time_keeping(choice, inputs, {});
  std::optional<TimedChoice> floats = integers ? time_keeping(choice, inputs, choice.layers) : std::nullopt;
  if (!integers || !floats) {
    choice.reporter.notice("the target is not here to time layers on, so all that can run in int8 do");
    return {};
  }
  const TimedChoice best = fastest_mix(*integers, *floats, [&](const Globs& kept) {
    return time_keeping(choice, inputs, kept).value_or(*integers);
  });
  choice.reporter.notice(fmt::format(
      "a run takes {:.1f} us with {} of {} kept in fp16 for speed, against {:.1f} in int8 and {:.1f} in fp16",
      best.whole_us, best.kept.size(), counted(std::ssize(choice.layers), "layer"), integers->whole_us,
      floats->whole_us));
  return best.kept;
}

}  // namespace ferrule::quantize
