#pragma once

#include "expr/expr.h"

namespace ferrule::onnx {

/// Rounds a value in units of the scale and adds the zero point. The conversion to the type saturates.
inline Expr quantized(const Expr& steps, const Expr& zero_point) {
  return unary(Op::Round, steps) + cast(zero_point, steps.dtype());
}

inline Expr as_real(const Expr& x) { return cast(x, DType::F32); }

}  // namespace ferrule::onnx
