// The table of operators. Each file under ops/ lists its own.
#pragma once

#include <string>
#include <vector>

#include "onnx/call.h"

namespace ferrule::onnx {

struct Operator {
  /// With its domain in front, unless that is the standard one: "Conv", "com.microsoft.Gelu".
  std::string_view name;
  /// Gives the node's outputs. Those that the node leaves out may be undefined or missing.
  Operands (*lower)(Builder&, const Call&);
  /// Those that the lowering honours or that have no effect, separated by spaces. Any other is refused.
  std::string_view attributes = {};
  /// For docs/operators.md: where it departs from the specification, or what it needs.
  std::string_view note = {};

  bool has_attribute(std::string_view attribute) const;
};

using Operators = std::vector<Operator>;

/// The newest opset of the standard domain whose specification the lowerings follow.
constexpr int64_t kNewestOpset = 27;

/// Null if there is none.
const Operator* find_operator(std::string_view domain, std::string_view op_type);

/// The tables of docs/operators.md.
std::string operators_markdown();

Operators arithmetic_operators();
Operators activation_operators();
Operators creation_operators();
Operators movement_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators normalization_operators();
Operators matrix_operators();
Operators convolution_operators();
Operators pooling_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators recurrent_operators();
Operators attention_operators();
Operators fused_transformer_operators();
Operators quantization_operators();
Operators qlinear_operators();
Operators signal_operators();
Operators random_operators();
Operators control_operators();

}  // namespace ferrule::onnx
