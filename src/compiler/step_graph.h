// The steps of an executable as a graph, for profiles and layer lists.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/executable.h"

namespace ferrule::compiler {

struct LinkedStep {
  int segment = 0;
  int position = 0;
  /// The step's own, with a number if an earlier one has it too.
  std::string name;
  /// The segment's buffers that it reads, without constants, and that it writes.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// Indices of the steps that wrote its inputs, but for those of a loop's earlier iteration.
  std::vector<int> reads;
};

/// `stem`, or "stem #2" and so on if `uses` has seen it.
std::string unique_name(const std::string& stem, std::map<std::string, int>& uses);

/// By segment, then by position.
std::vector<LinkedStep> link_steps(const Executable& executable);

/// The type of a convolution's or a matrix product's operands; nothing for other steps.
std::optional<DType> multiplied_type(const Executable& executable, const LinkedStep& step);

/// How a step runs for some values of the symbols.
struct StepChoice {
  std::string tactic;
  bool tensor_cores = false;
  /// Of what it multiplies, or else of its largest input: "fp32", "tf32", "fp16", "bf16" or "int8". Empty for
  /// other types.
  std::string precision;
};

StepChoice choice_for(const Executable& executable, const LinkedStep& step, std::span<const int64_t> symbols);

}  // namespace ferrule::compiler
