// The passes from graph to graph. pipeline.cpp orders them.
#pragma once

#include "ir/graph.h"
#include "passes/pipeline.h"

namespace ferrule::passes {

/// Computes what depends on constants alone, and writes constants of one element into expressions.
void fold_constants(Graph& graph);

/// Removes nodes whose results nothing needs, and lets go of unused constants.
void remove_dead_code(Graph& graph);

// The rest take a graph without control nodes.

/// Folds a per-channel scale after a convolution, such as a batch norm's, into its weights.
void fold_channel_scales(Graph& graph);

/// Chooses the type in which each float32 value is stored. Arithmetic stays in float32.
void choose_precision(Graph& graph, const Options& options);

/// Tensor cores read 128 bytes of channels at a time. This repacks the input of a convolution with few
/// channels, such as an image's three, so that a whole window row is one such read.
void pack_narrow_convolutions(Graph& graph);

/// Puts channels last in and around convolutions. Inputs and outputs stay row-major.
void choose_layouts(Graph& graph);

/// Lets readers index through movement and index-only Maps, which so cost no memory.
void inline_movement(Graph& graph);

}  // namespace ferrule::passes
