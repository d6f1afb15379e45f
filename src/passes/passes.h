// The passes from graph to graph. pipeline.cpp orders them.
#pragma once

#include "ir/graph.h"
#include "passes/concatenations.h"
#include "passes/pipeline.h"

namespace ferrule::passes {

/// Computes what depends on constants alone, and writes constants of one element into expressions.
void fold_constants(Graph& graph);

/// Makes products of dequantised 8-bit operands products of the integers. It must come before their weights
/// are folded.
void use_integer_products(Graph& graph);

/// Removes nodes whose results nothing needs, and lets go of unused constants.
void remove_dead_code(Graph& graph);

// The rest take a graph without control nodes.

/// Multiplies 8-bit rows by int8 matrices that a lookup picks from a table, as a mixture's experts are,
/// without widening either.
void use_picked_integer_products(Graph& graph);

/// Folds a per-channel scale after a convolution, such as a batch norm's, into its weights.
void fold_channel_scales(Graph& graph);

/// Moves the division of each quantisation into the constants before it, in a graph with integer products.
void fold_requantisation(Graph& graph);

/// Rounds the operands of products to 8 bits, and writes them as a Q/DQ model would. Residuals and
/// max-pooling between convolutions work on those integers too.
void quantize(Graph& graph, const Options& options);

/// Moves a constant factor on an operand of a product of two activations, as attention has, onto the result.
void hoist_operand_scales(Graph& graph);

/// Where a product's second operand repeats each matrix for a group of heads, as the keys and values of
/// grouped attention do, gives the product an axis for the groups and one within them. It can then read each
/// matrix in place.
void split_grouped_heads(Graph& graph);

/// Joins products of one input with different weights, such as the queries, keys and values of attention,
/// where the results are only read through views.
void merge_sibling_products(Graph& graph);

/// Chooses the type in which each float32 value is stored. Arithmetic stays in float32.
void choose_precision(Graph& graph, const Options& options);

/// Tensor cores read 128 bytes of channels at a time. This repacks the input of a convolution with few
/// channels, such as an image's three, so that a whole window row is one such read.
void pack_narrow_convolutions(Graph& graph);

/// Puts channels last in and around convolutions. Inputs and outputs stay row-major.
void choose_layouts(Graph& graph);

/// Lets readers index through movement and index-only Maps, which so cost no memory.
void inline_movement(Graph& graph, const Concatenations& concatenations);

/// Makes two reductions of one that has too few results to keep a GPU busy.
void split_long_reductions(Graph& graph, std::span<const int64_t> typical_symbols);

}  // namespace ferrule::passes
