// Compares what each step of an engine writes with the reference's value of the same ONNX tensor.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/engine.h"
#include "measure/compare.h"

namespace ferrule::measure {

struct ReferenceValue {
  /// The ONNX node that makes it.
  Origin origin;
  /// One for each time it is computed, in a loop.
  std::vector<Tensor> tensors;
};

/// By the name of the ONNX tensor.
using ReferenceValues = std::map<std::string, ReferenceValue>;

ReferenceValues reference_values(const Model& model, const std::vector<Tensor>& inputs);

struct WrongValue {
  std::string tensor;
  Origin origin;
  Difference difference;
  /// An index into Trace::steps.
  size_t step = 0;
};

struct Trace {
  /// In the order of their first run.
  std::vector<StepInfo> steps;
  /// In the order in which they go wrong, each tensor once.
  std::vector<WrongValue> wrong_values;
};

Trace trace_engine(const std::shared_ptr<const compiler::Engine>& engine, std::span<const Tensor> inputs,
                   const ReferenceValues& reference, const Tolerance& tolerance);

}  // namespace ferrule::measure
