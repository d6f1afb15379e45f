#pragma once

#include "onnx/ops/common.h"

namespace ferrule::onnx {

/// The mean and the variance of a tensor over some axes, which they keep with size 1.
struct Moments {
  /// Undefined if the tensor is not centred: `variance` is then its mean square.
  Operand mean;
  Operand variance;
  /// 1 / sqrt(variance + epsilon).
  Operand inverse_deviation;

  Moments(const Operand& x, const std::vector<int>& axes, double epsilon, bool centred = true);

  /// The element of `x`, normalised.
  Expr normalized(const Operand& x, const Indices& i) const;
};

/// `normalized * scale + bias` as `dtype`. Both broadcast to `x`, and the bias may be undefined.
Operand scale_and_shift(const Operand& x, const Moments& moments, const Operand& scale, const Operand& bias,
                        DType dtype);

}  // namespace ferrule::onnx
