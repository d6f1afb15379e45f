// Small tools that the passes share.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace ferrule::passes {

/// Who makes and who reads each value. Editing the graph's nodes outdates it.
struct Uses {
  explicit Uses(const Graph& graph);

  /// A node's position, or -1 for an input or a constant.
  std::vector<int> producer;
  /// Each reader once, in order.
  std::vector<std::vector<int>> readers;
  std::vector<bool> is_output;
};

bool is_matrix_work(const Node& node);

/// The one Load that a Map's body consists of, if its indices and guard hold no data; else null.
const Expr* as_movement(const Node& node);
/// Whether the node is a movement without a guard or a change of type: its output is a window on its input.
bool is_view(const Graph& graph, const Node& node);

/// The Load of a Map that only looks up a table at indices from data, as Gather does; else null.
const Expr* as_lookup(const Node& node);

/// A Map that gives its first input as it is.
Map copy_of(const Value& source);
/// Appends a node that copies `source` into an unnamed value.
ValueId add_copy(Graph& graph, ValueId source, DType dtype, Layout layout, std::vector<int> origins);

/// Whether the operation needs this input whole and in memory, apart from any Load of it.
bool is_structural_input(const Node& node, size_t slot);
/// Drops the inputs that nothing reads, and merges repeated ones.
void compact_inputs(Node& node);

/// The sorted union.
void merge_origins(std::vector<int>& into, std::span<const int> more);

/// Axis 1 innermost.
Layout channels_last(int rank);

}  // namespace ferrule::passes
