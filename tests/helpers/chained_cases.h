// Chains of convolutions and products, of which each takes the rows of the one before.
#pragma once

#include "helpers/matrix_cases.h"

namespace ferrule::testing {

enum class ChainedActivation : uint8_t { None, Relu, Gelu, Reciprocal };

struct ChainedLayer {
  int64_t columns = 0;
  ChainedActivation activation = ChainedActivation::Relu;
  bool has_residual = false;
  /// Whether its result is an output, as the last layer's always is.
  bool is_output = false;
  /// Only for a convolution.
  int64_t filter = 1;
  int64_t stride = 1;
  /// If not 0, it adds a shortcut: a layer like itself on another input, of this depth.
  int64_t shortcut_depth = 0;
  int64_t shortcut_stride = 1;
  /// Whether the shortcut is the later step, and so the one that adds.
  bool shortcut_is_later = false;
  /// Only for the last layer, in float.
  bool gives_float32 = false;
};

/// An input of [N, H, W, C] gives convolutions, and one of [rows, depth] products. Each is one step.
MatrixCase chained_case(std::string name, DType dtype, const Dims& input,
                        const std::vector<ChainedLayer>& layers);

/// Sizes that fit no tile, in each form of the kernel.
std::vector<MatrixCase> chained_cases();

}  // namespace ferrule::testing
