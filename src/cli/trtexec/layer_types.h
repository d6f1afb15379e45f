// --layerPrecisions and --layerOutputTypes. What cannot be met is an error with --precisionConstraints=obey,
// and a warning with prefer.
#pragma once

#include <span>

#include "cli/trtexec/options.h"
#include "compiler/engine.h"

namespace ferrule::cli::trtexec {

/// A layer is an ONNX node. It can be kept in fp32, or in fp16 beside int8, or left to the engine's
/// precision.
void apply_layer_types(const onnx::Source& source, const BuildFlags& flags, BuildOptions& build);

/// Only the built engine tells whether a layer of an int8 engine got int8.
void check_int8_layers(const compiler::Engine& engine, std::span<const Tensor> inputs,
                       const BuildFlags& flags);

}  // namespace ferrule::cli::trtexec
