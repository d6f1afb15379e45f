#include "measure/step_profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/launch_graph.h"
#include "driver/api.h"
#include "expr/traverse.h"
#include "measure/cpu_peaks.h"
#include "measure/statistics.h"
#include "schedule/bind.h"
#include "support/error.h"
#include "support/stopwatch.h"

namespace ferrule::measure {
namespace {

constexpr int64_t kMostSteppedRuns = 200;
/// A model with a long loop stops sooner.
constexpr size_t kMostTimedSteps = 1'000'000;
/// Up to this share of a run, the time outside its steps is within the error of timing them. A single graph
/// has no work of the host's in it, and the readings of the GPU's clock hide some of each step's start.
constexpr double kNegligibleOutsideShare = 0.02;
constexpr double kNegligibleOutsideShareOfGraph = 0.2;

SteppedRun run_stepped(compiler::Session& session, const Enqueue& enqueue) {
  StepClock& clock = session.step_clock();
  double whole_ns = 0;
  if (runtime::CudaExecutor* gpu = session.cuda_executor()) {
    // The first run keeps the GPU busy while the others are queued.
    int run = 0;
    whole_ns = 1e3 * gpu->time_runs(3, [&] {
      clock.times_steps = ++run == 3;
      enqueue();
    })[1];
  } else {
    clock.times_steps = true;
    const Stopwatch watch;
    enqueue();
    whole_ns = 1e9 * watch.seconds();
  }
  clock.times_steps = false;
  return {whole_ns, clock.take_step_times()};
}

double steps_ns(const SteppedRun& run) {
  double sum = 0;
  for (const SegmentTimes& times : run.segments)
    sum = std::accumulate(times.step_ns.begin(), times.step_ns.end(), sum);
  return sum;
}

/// Grouped as in the first run of each segment.
std::vector<compiler::LinkedLaunch> launches_in(const compiler::Executable& executable,
                                                const SteppedRun& run) {
  const std::vector<int64_t> typical = typical_values(executable.schedule().symbols);
  return compiler::link_launches(executable, [&](int segment) {
    const auto found = std::ranges::find(run.segments, segment, &SegmentTimes::segment);
    return std::span(found == run.segments.end() ? typical : found->symbols);
  });
}

class StepProfileBuilder {
 public:
  StepProfileBuilder(const compiler::Executable& executable, std::span<const SteppedRun> runs)
      : executable_(executable), linked_(launches_in(executable, runs.front())), launches_(linked_.size()) {
    profile_.kernels_are_layers = true;
    profile_.iterations = std::ssize(runs);
    profile_.tracks = {{.device = 0, .label = "steps"}};
    const std::vector<int64_t> typical = typical_values(executable.schedule().symbols);
    for (size_t i = 0; i < linked_.size(); ++i) {
      const StepInfo& info = linked_[i].info;
      profile_.steps.push_back({.name = linked_[i].name,
                                .onnx_nodes = info.onnx_nodes,
                                .kind = info.kind,
                                .reads = linked_[i].reads});
      describe_step(i, typical);
    }

    std::vector<double> covered;
    for (const SteppedRun& run : runs) covered.push_back(steps_ns(run) / std::max(run.whole_ns, 1.0));
    const double typically_covered = summarize(covered).median;
    const bool is_one_graph = executable.plan && runs.front().segments.size() == 1;
    has_outside_row_ =
        1 - typically_covered > (is_one_graph ? kNegligibleOutsideShareOfGraph : kNegligibleOutsideShare);
    for (const SteppedRun& run : runs) add_run(run);
    add_notices(typically_covered);
  }

  profile::Profile take() { return std::move(profile_); }

 private:
  /// A step's sizes may change within a loop, so its work is the mean over its launches.
  void describe_step(size_t index, std::span<const int64_t> symbols) {
    profile::Step& step = profile_.steps[index];
    const StepInfo& info = linked_[index].info;
    const auto count = static_cast<double>(std::max<int64_t>(launches_[index], 1));
    step.flops += (static_cast<double>(evaluate(info.flops, symbols)) - step.flops) / count;
    step.bytes += (static_cast<double>(evaluate(info.bytes, symbols)) - step.bytes) / count;
    if (launches_[index] > 1) return;
    const compiler::StepChoice choice = compiler::choice_for(executable_, linked_[index], symbols);
    step.tactic = choice.tactic;
    step.precision = choice.precision;
    if (executable_.plan) step.tensor_cores = choice.tensor_cores;
  }

  void add_run(const SteppedRun& run) {
    const double sum = steps_ns(run);
    const bool fills_run = sum > 0 && (!has_outside_row_ || sum > run.whole_ns);
    const double scale = fills_run ? run.whole_ns / sum : 1;
    const int64_t start = now_ns_;
    double elapsed = 0;
    for (const SegmentTimes& times : run.segments) {
      const auto is_earlier = [&](const compiler::LinkedStep& step) { return step.segment < times.segment; };
      size_t index = std::partition_point(linked_.begin(), linked_.end(), is_earlier) - linked_.begin();
      for (auto ns = times.step_ns.begin(); ns != times.step_ns.end(); ++index) {
        ++launches_[index];
        describe_step(index, times.symbols);
        const compiler::LinkedLaunch& launch = linked_[index];
        for (const compiler::LinkedStep& member : launch.members) {
          const int64_t member_start = start + std::llround(elapsed);
          elapsed += *ns++ * scale;
          if (launch.members.size() > 1)
            add_member(launch.name + ": " + member.name, member_start, start + std::llround(elapsed));
        }
        add_event(launch.name, start + std::llround(elapsed));
      }
    }
    if (has_outside_row_ || sum == 0)
      add_event(kOutsideSteps, std::max<int64_t>(start + std::llround(run.whole_ns), now_ns_));
    profile_.iteration_ns.push_back(static_cast<double>(now_ns_ - start));
  }

  void add_event(std::string_view name, int64_t end_ns) {
    profile_.events.push_back(
        {.start_ns = now_ns_, .duration_ns = end_ns - now_ns_, .name = profile_.names.add(name)});
    now_ns_ = end_ns;
  }

  /// As a range, so that kernels still count launches.
  void add_member(std::string_view name, int64_t start_ns, int64_t end_ns) {
    if (profile_.tracks.size() == 1)
      profile_.tracks.push_back({.device = 0, .stream_or_thread = 1, .label = "members of super kernels"});
    profile_.events.push_back({.start_ns = start_ns,
                               .duration_ns = end_ns - start_ns,
                               .name = profile_.names.add(name),
                               .track = 1,
                               .kind = profile::Kind::PushPopRange});
  }

  void add_notices(double covered) {
    if (executable_.plan) {
      profile_.notices.emplace_back("A step's time runs from the end of the step before it to its own end.");
      if (!has_outside_row_) {
        profile_.notices.back() += fmt::format(
            " The times came to {:.1f}% of an undisturbed run, and are scaled to it.", 100 * covered);
      }
    }
    if (profile_.tracks.size() > 1) {
      profile_.notices.emplace_back(
          "A super kernel's time is shared among its members as its blocks' own clocks tell. Members may "
          "overlap, but are drawn in a row.");
    }
    if (!has_outside_row_) return;
    profile_.steps.push_back({.name = kOutsideSteps, .kind = "host"});
    profile_.notices.push_back(fmt::format(
        "The row {} is the rest of a run: starting it, and the host's work for branches, loops and sizes.",
        kOutsideSteps));
  }

  const compiler::Executable& executable_;
  std::vector<compiler::LinkedLaunch> linked_;
  std::vector<int64_t> launches_;
  profile::Profile profile_;
  bool has_outside_row_ = false;
  int64_t now_ns_ = 0;
};

}  // namespace

std::vector<SteppedRun> time_steps(compiler::Session& session, std::span<const Tensor> inputs,
                                   const TimingOptions& options) {
  const Enqueue enqueue = run_on_device(session, inputs);
  const Stopwatch warming;
  do {
    run_stepped(session, enqueue);
  } while (warming.seconds() < options.warmup_s);

  std::vector<SteppedRun> runs;
  size_t steps = 0;
  const Stopwatch timing;
  do {
    for (const SegmentTimes& times : runs.emplace_back(run_stepped(session, enqueue)).segments)
      steps += times.step_ns.size();
  } while ((std::ssize(runs) < options.iterations || timing.seconds() < options.duration_s) &&
           std::ssize(runs) < kMostSteppedRuns && steps < kMostTimedSteps);
  return runs;
}

profile::Profile profile_of_steps(const compiler::Executable& executable, std::span<const SteppedRun> runs) {
  return StepProfileBuilder(executable, runs).take();
}

profile::Device profiled_device(const compiler::Device& device, int threads) {
  if (!device.gpu) {
    const CpuPeaks peaks = measure_cpu_peaks(threads);
    return {.name = cpu::describe_processor(),
            .memory_bytes_per_s = peaks.bytes_per_s,
            .flops_per_s = peaks.flops_per_s};
  }
  const driver::DeviceInfo& gpu = *device.gpu;
  CUdevice handle = 0;
  driver::check(driver::api().cuDeviceGet(&handle, gpu.ordinal), "asking about a GPU");
  // One that the driver does not tell stays 0, which is unknown.
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver::api().cuDeviceGetAttribute(&value, which, handle);
    return static_cast<double>(value);
  };
  // Clocks are in kHz, and memory moves data twice in each cycle.
  const double transfers_per_s = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return {.index = gpu.ordinal,
          .name = gpu.name,
          .architecture = gpu.architecture,
          .multiprocessors = gpu.multiprocessors,
          .clock_hz = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .memory_bytes_per_s = transfers_per_s * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
}

}  // namespace ferrule::measure
