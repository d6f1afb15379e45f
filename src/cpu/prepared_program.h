#pragma once

#include <memory>
#include <vector>

#include "cpu/kernel.h"

namespace ferrule::cpu {

class PreparedProgram {
 public:
  explicit PreparedProgram(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }
  const Kernel& kernel(int segment, int step) const { return *kernels_[segment][step]; }

 private:
  std::shared_ptr<const Program> program_;
  std::vector<std::vector<std::unique_ptr<Kernel>>> kernels_;
};

}  // namespace ferrule::cpu
