#pragma once

#include "profile/collect/assembler.h"
#include "profile/collect/metric_groups.h"

namespace ferrule::profile {

struct CounterRequest {
  /// Beginnings of names, parted by `|`, with `*` for any text. Empty for every kernel.
  std::string kernel_pattern;
  /// Of the launches that match, in each process.
  int64_t launch_skip = 0;
  int64_t launch_count = 1;
  /// Before each pass.
  bool flushes_caches = true;
  std::vector<WantedMetric> metrics;
};

struct CounterResult {
  /// Its counters and its events go together, one of each for a launch.
  Collected collected;
  /// For each launch: its kernel as it is mangled, its chip, and CUPTI's counter data image.
  struct RawData {
    std::string kernel;
    std::string chip;
    std::string image;
  };
  std::vector<RawData> raw;
};

/// Runs `command` and reads the counters of the launches that the request chooses.
CounterResult collect_counters(const std::vector<std::string>& command, const CounterRequest& request);

}  // namespace ferrule::profile
