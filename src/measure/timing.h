// The timing loop.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "compiler/executable.h"

namespace ferrule::measure {

/// Timing goes on until both `duration_s` and `iterations` are reached.
struct TimingOptions {
  double warmup_s = 0.2;
  double duration_s = 1;
  int64_t iterations = 10;
};

/// Makes `runs` runs and returns the microseconds of each.
using Round = std::function<std::vector<double>(int runs)>;

/// Warms up, then collects samples in rounds. Its clock is the sum of the samples.
std::vector<double> collect_samples(const Round& round, const TimingOptions& options);

/// The microseconds of each run, with inputs and outputs on the device. On a GPU, runs are queued back to
/// back with an event between each two.
std::vector<double> time_compute(compiler::Session& session, std::span<const Tensor> inputs,
                                 const TimingOptions& options);

/// The same on a GPU, with each run's inputs copied from pinned host memory and its outputs copied back.
std::vector<double> time_with_copies(compiler::Session& session, std::span<const Tensor> inputs,
                                     const TimingOptions& options);

}  // namespace ferrule::measure
