// The pieces of a call of Hopper's matrix kernel, for launches that make one such call or several.
#pragma once

#include <string>

#include "cuda/hopper_tactics.h"

namespace ferrule::cuda {

/// The `Tile` struct.
std::string hopper_tile_struct(const HopperTactic& tactic, const MatrixProblem& problem,
                               const MatrixEpilogue& epilogue, bool takes_windows);

/// "f16_128x64_staged", for a kernel's name.
std::string hopper_kernel_suffix(const HopperTactic& tactic, DType dtype);

/// Without its arguments.
runtime::Launch hopper_launch(const HopperTactic& tactic, const MatrixProblem& problem,
                              const MatrixEpilogue& epilogue, const Target& target);

/// Adds one step's parameters and arguments to a candidate. Each function gives the code that passes them on.
class HopperCall {
 public:
  /// The step's slots start at `first_slot`, and the names of its parameters with `prefix`.
  explicit HopperCall(Candidate& candidate, int first_slot = 0, std::string prefix = {})
      : candidate_(candidate), first_slot_(first_slot), prefix_(std::move(prefix)) {}

  std::string integer(const std::string& name, const Expr& value);
  std::string weights(const StepView& view);
  std::string input(const MatrixProblem& problem, const HopperTactic& tactic) {
    return input(problem, tactic.rows());
  }
  std::string input(const MatrixProblem& problem, int rows);
  /// The result's map and the addend's. `input` stands in for one that the epilogue lacks.
  std::string outputs(const MatrixEpilogue& epilogue, const std::string& input);
  /// The first call also adds the chain's arguments, which later ones share.
  std::string problem(const StepView& view, const MatrixProblem& problem, const HopperTactic& tactic);
  std::string window(const MatrixProblem& problem);
  std::string epilogue(const MatrixEpilogue& epilogue);

 private:
  std::string add(const std::string& type, const std::string& name, runtime::Argument argument);
  void take(runtime::Argument argument);

  Candidate& candidate_;
  int first_slot_;
  std::string prefix_;
};

}  // namespace ferrule::cuda
