#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "passes/pipeline.h"

namespace ferrule::testing {

/// A model, lowered and prepared for the CPU.
struct CpuEngine {
  explicit CpuEngine(Model model, const passes::Options& options = {});

  std::vector<Tensor> run(const std::vector<Tensor>& inputs, int threads = 1) const;
  /// Of every step, one a line.
  std::string tactics() const;

  std::shared_ptr<const Program> program;
  std::shared_ptr<const cpu::PreparedProgram> prepared;
};

/// A model that is written node by node, with random inputs.
struct TestModel {
  ValueId input(const Dims& dims, DType dtype = DType::F32);
  ValueId input(const Tensor& tensor);
  ValueId weights(const Dims& dims, DType dtype = DType::F32);
  /// The last node's result is the model's output.
  ValueId node(Operation operation, std::vector<ValueId> operands, const Dims& dims,
               DType dtype = DType::F32);

  /// On every instruction set: agrees with the reference, gives the same bits with any number of threads,
  /// and has a step whose tactic holds `tactic`.
  void expect_right(const std::string& tactic, double tolerance = 2e-6) const;

  Model model;
  std::vector<Tensor> inputs;
};

/// Calls `test` once for each instruction set that was compiled and that this processor has.
void for_each_instruction_set(const std::function<void()>& test);

}  // namespace ferrule::testing
