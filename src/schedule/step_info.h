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
  /// What it must read and write: see `bytes_moved`.
  Expr bytes = 0;
  /// The buffers that are complete after it.
  std::vector<int> results;
};

}  // namespace ferrule
