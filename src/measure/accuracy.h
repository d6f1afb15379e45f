// The quick check that `bench` makes before it times anything.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "compiler/engine.h"

namespace ferrule::measure {

struct Accuracy {
  enum class Verdict : uint8_t { Good, Warning, Failure };

  Verdict verdict = Verdict::Good;
  /// The largest among the float outputs.
  double relative_error = 0;
  /// "2 of 128 rows", or "all values".
  std::string compared;
  /// What is wrong with which output; empty if the verdict is good.
  std::string problem;
};

/// Compares two rows of `outputs`, which the engine made of `inputs`, with the unfused float32 result on the
/// CPU: the first, and one that is not finite or else the last. Drift is a warning; ten times as much, or NaN
/// or infinity that the reference lacks, is a failure. A given `tolerance` is the one limit instead: past it
/// is a failure.
Accuracy check_accuracy(const compiler::Engine& engine, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs, std::optional<double> tolerance = {});

}  // namespace ferrule::measure
