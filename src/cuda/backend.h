#pragma once

#include <optional>
#include <string>

#include "driver/devices.h"
#include "ir/program.h"
#include "runtime/plan.h"
#include "support/reporter.h"

namespace ferrule::cuda {

struct Options {
  /// 90 for sm_90.
  int architecture = 90;
  /// The GPU to tune on, without which every effort acts as 0. One of another architecture emulates that one:
  /// the plan has the same kernels and limits, but is compiled for this GPU.
  std::optional<driver::DeviceInfo> device;
  /// 0 takes the cost model's first choice; 1 to 5 time ever more tactics.
  int effort = 3;
  /// Where binaries and timings are cached; empty for no cache.
  std::string cache_folder;
  /// Whether to look for super kernels beyond the program's scopes.
  bool discovers_super_kernels = true;
};

/// Whether matrix work can use tensor cores on this architecture.
bool has_matrix_kernel(int architecture);

/// Generates, compiles and tunes a kernel for each step.
runtime::Plan make_plan(const Program& program, const Options& options, const Reporter& reporter = {});

}  // namespace ferrule::cuda
