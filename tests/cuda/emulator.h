// Runs generic and mma.sync kernels on the CPU: compiled as host C++ with the sanitizer for undefined
// behaviour, on buffers that end at an unmapped page.
#pragma once

#include <memory>
#include <vector>

#include "cuda/candidate.h"
#include "schedule/executor.h"

namespace ferrule::testing {

class Emulator {
 public:
  /// Gives the kernel's number.
  int add(const cuda::Candidate& candidate);
  /// Compiles all that was added, in one go.
  void compile();

  /// `kernels` is by segment and step, and a super kernel stands at its first step. The emulator and the
  /// program must outlive the executor.
  std::unique_ptr<Executor> executor(const Program& program, std::vector<std::vector<int>> kernels) const;

 private:
  std::vector<cuda::Candidate> candidates_;
  std::shared_ptr<void> library_;
};

}  // namespace ferrule::testing
