#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"

namespace ferrule {

/// What users are told about a step, on any device.
struct StepInfo {
  std::string name;
  /// In the model's order.
  std::vector<std::string> onnx_nodes;
  /// "conv", "matmul", "reduce", "map", "scatter", "sort" or "prefix".
  std::string kind;
  Expr flops = 0;
  /// Each buffer that it reads or writes, counted once.
  Expr bytes = 0;
  /// The buffers that are complete after it.
  std::vector<int> results;
};

}  // namespace ferrule
