// Rearranges a step's constant weights for its kernel.
#pragma once

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// The bytes of depth that the matrix kernel takes in one step.
constexpr int kDepthBytes = 128;
/// Its columns come in spans of this many.
constexpr int kColumnSpan = 32;

/// The weights of matrix work as [outputs, window..., depth]; nothing unless they are one constant matrix.
std::optional<View> constant_weights(const StepView& view);

/// `as_reduction`, reading the weights from the packed slot; nothing where that packing does not apply.
std::optional<Reduce> reduction_with_outputs_innermost(const StepView& view);

Bytes pack_weights(const StepView& view, Packing packing);

}  // namespace ferrule::cuda
