// Fusion decides which step computes each node, and at which point of that step's domain.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "passes/concatenations.h"
#include "passes/pipeline.h"

namespace ferrule::passes {

struct PlacedNode {
  /// The node's output coordinates, in the indices of its step.
  std::vector<Expr> coordinates;
  /// Its expressions in those indices, guarded if it is computed for a guarded load.
  Operation operation;
  /// Whether anything outside the step needs its output.
  bool stored = false;
};

/// A matrix operand that is read in place, as a strided window on another value.
struct OperandWindow {
  ValueId source = 0;
  Affine offset;
};

struct FusedStep {
  /// The node whose output's shape is the domain: the anchor, or else the last Map.
  int root = 0;
  /// In the graph's order.
  std::vector<int> nodes;
};

struct Fusion {
  /// By node.
  std::vector<PlacedNode> placed;
  std::map<ValueId, OperandWindow> windows;
  Concatenations concatenations;
  /// In an order in which they can run.
  std::vector<FusedStep> steps;
};

/// Two rules. A Map that reads each element of an anchor's result once joins that anchor's epilogue. Any
/// other Map is computed inside its reader, if that repeats little work. Without `optimize`, each node is a
/// step.
Fusion fuse(const Graph& graph, const Concatenations& concatenations,
            std::span<const int64_t> typical_symbols, const Options& options);

}  // namespace ferrule::passes
