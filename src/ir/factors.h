// What a convolution or a product multiplies, element by element.
#pragma once

#include "ir/program.h"

namespace ferrule {

/// buffer[offset] where `guard` holds, and zero elsewhere.
struct Factor {
  int slot = 0;
  Expr offset;
  Expr guard;
};

/// The step sums `input * weights` over `extents`, whose axes follow those of its domain.
struct Factors {
  Shape extents;
  Factor input;
  Factor weights;
};

/// For a Conv or MatMul step. A convolution's extents are its window's axes, then its channels.
Factors factors_of(const Step& step);

}  // namespace ferrule
