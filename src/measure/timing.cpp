#include "measure/timing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"
#include "support/stopwatch.h"

namespace ferrule::measure {
namespace {

constexpr double kRoundUs = 50e3;
constexpr double kMostRunsInRound = 1000;
/// A run that does nothing still has to move the clock on.
constexpr double kShortestRunUs = 1;

/// Runs until there are `least_runs` samples and they add up to `seconds`. `run_us` is the latest estimate.
std::vector<double> run_rounds(const Round& round, double seconds, int64_t least_runs, double& run_us) {
  std::vector<double> samples;
  double left_us = seconds * 1e6;
  while (left_us > 0 || std::ssize(samples) < least_runs) {
    const double wanted =
        std::max(std::ceil(left_us / run_us), static_cast<double>(least_runs - std::ssize(samples)));
    const auto runs =
        static_cast<int>(std::clamp(std::min(wanted, kRoundUs / run_us), 1.0, kMostRunsInRound));
    const std::vector<double> times = round(runs);
    double round_us = 0;
    for (const double us : times) round_us += std::max(us, kShortestRunUs);
    samples.insert(samples.end(), times.begin(), times.end());
    left_us -= round_us;
    run_us = round_us / runs;
  }
  return samples;
}

Round round_on(compiler::Session& session, const std::function<void()>& enqueue) {
  if (runtime::CudaExecutor* gpu = session.cuda_executor()) {
    return [gpu, enqueue](int runs) {
      // The first run finds the GPU idle, so its time includes the host's launch.
      std::vector<double> times = gpu->time_runs(runs + 1, enqueue);
      times.erase(times.begin());
      return times;
    };
  }
  return [&session, enqueue](int runs) {
    std::vector<double> times;
    for (int i = 0; i < runs; ++i) {
      const Stopwatch watch;
      enqueue();
      session.executor().finish();
      times.push_back(watch.seconds() * 1e6);
    }
    return times;
  };
}

std::vector<double> time_calls(compiler::Session& session, const std::function<void()>& enqueue,
                               const TimingOptions& options) {
  // The first run allocates, and on a GPU the second captures the graph.
  enqueue();
  if (session.cuda_executor() != nullptr) enqueue();
  session.executor().finish();
  std::vector<double> samples = collect_samples(round_on(session, enqueue), options);
  session.executor().finish();
  return samples;
}

std::vector<DeviceTensor> placed_on(Executor& executor, std::span<const Tensor> inputs) {
  std::vector<DeviceTensor> placed;
  for (const Tensor& input : inputs) placed.push_back(to_device(executor, input));
  return placed;
}

struct PinnedBuffer {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;

  void* at_least(runtime::CudaExecutor& gpu, int64_t needed) {
    if (needed > bytes) *this = {gpu.allocate_pinned(needed), needed};
    return memory.get();
  }
};

}  // namespace

std::vector<double> collect_samples(const Round& round, const TimingOptions& options) {
  double run_us = kRoundUs;
  run_rounds(round, options.warmup_s, 0, run_us);
  return run_rounds(round, options.duration_s, std::max<int64_t>(options.iterations, 1), run_us);
}

std::vector<double> time_compute(compiler::Session& session, std::span<const Tensor> inputs,
                                 const TimingOptions& options) {
  const std::vector<DeviceTensor> placed = placed_on(session.executor(), inputs);
  std::vector<DeviceTensor> outputs;
  const auto enqueue = [&] { session.runner().enqueue(placed, outputs); };
  return time_calls(session, enqueue, options);
}

std::vector<double> time_with_copies(compiler::Session& session, std::span<const Tensor> inputs,
                                     const TimingOptions& options) {
  runtime::CudaExecutor* gpu = session.cuda_executor();
  if (gpu == nullptr) internal_error("only a GPU has copies to time");
  const std::vector<DeviceTensor> placed = placed_on(*gpu, inputs);
  std::vector<PinnedBuffer> sources(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t bytes = inputs[i].byte_size();
    if (bytes > 0) std::memcpy(sources[i].at_least(*gpu, bytes), inputs[i].data(), bytes);
  }
  std::vector<DeviceTensor> outputs;
  PinnedBuffer destination;
  const auto enqueue = [&] {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (sources[i].bytes > 0) gpu->upload(placed[i].data.get(), sources[i].memory.get(), sources[i].bytes);
    }
    session.runner().enqueue(placed, outputs);
    for (const DeviceTensor& output : outputs) {
      const int64_t bytes = output.byte_size();
      if (bytes > 0) gpu->download(destination.at_least(*gpu, bytes), output.data.get(), bytes);
    }
  };
  return time_calls(session, enqueue, options);
}

}  // namespace ferrule::measure
