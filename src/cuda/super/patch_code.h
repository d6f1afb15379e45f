// The generated structs that the patch kernel calls, one for each step.
#pragma once

#include <string>
#include <vector>

#include "cuda/super/patch_tactics.h"

namespace ferrule::cuda {

struct PatchPart {
  std::string source;
  /// The struct's fields, and their arguments by the slots of `member`.
  std::vector<Parameter> parameters;
  std::vector<runtime::Argument> arguments;
  int member = 0;
};

/// `Source` loads or computes a chunk of the convolution's input.
PatchPart patch_source(const GroupView& group, const PatchProblem& problem);

/// `Epilogue` finishes two channels of two pixels.
PatchPart patch_epilogue(const GroupView& group, const PatchProblem& problem);

/// `Window` makes and stores eight channels of a few neighbouring outputs.
PatchPart patch_window(const GroupView& group, const PatchProblem& problem, const PatchTactic& tactic);

}  // namespace ferrule::cuda
