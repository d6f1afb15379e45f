// The slow, obvious meaning of a graph: the truth for tests and checks, and the constant folder.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace ferrule::reference {

/// Sees each named value as it is computed, in bodies too.
using ValueObserver = std::function<void(const Node&, const Value&, const Tensor&)>;

/// Runs a model on inputs in its order. Layouts are ignored: every tensor is row-major.
std::vector<Tensor> run(const Model& model, const std::vector<Tensor>& inputs,
                        const ValueObserver& observer = {});

/// Whether `node` is no control node, uses no symbol, has only constant inputs, and is no reduction or
/// scatter whose work far outgrows them.
bool is_foldable(const Graph& graph, const Node& node);
/// The output of a foldable node.
Tensor fold(const Graph& graph, const Node& node);

}  // namespace ferrule::reference
