#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::passes {

/// A model cut at its control nodes.
struct SplitModel {
  Schedule schedule;
  /// Graphs without control nodes. Each output is a distinct value that a node produces.
  std::vector<Graph> segments;
};

/// Folds constants and removes dead code in each body first, so that neither crosses a cut.
SplitModel split_segments(const Model& model);

}  // namespace ferrule::passes
