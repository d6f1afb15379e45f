// Seeded random models, for comparing a backend and the passes with the reference.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace ferrule::testing {

struct RandomGraphOptions {
  /// An operation is one node or a few, as an ONNX operator is.
  int most_operations = 10;
  /// No value is larger than this, give or take one operation.
  int64_t most_elements = 3000;
  /// Whether to use If, Loop and sizes that depend on data.
  bool control_flow = true;
};

/// Its float values stay near 1, and comparisons, sorts and conversions to integers see only values that
/// every precision holds exactly. So a small rounding error gives a small error in the outputs.
struct RandomGraph {
  Model model;
  /// Two sets of inputs. The symbols, if there are any, mostly differ between them.
  std::vector<std::vector<Tensor>> input_sets;
  /// A right run without lowered precision is within this of the reference, as `first_difference` counts.
  double tolerance = 0;
};

/// The same for a seed in every run.
RandomGraph random_graph(uint64_t seed, const RandomGraphOptions& options = {});

/// The error to allow where values are rounded to `dtype`. Use float16's for TF32.
double tolerance_for(DType dtype);

/// The seeds to test: $FERRULE_RANDOM_SEEDS as "COUNT" or "FIRST:COUNT", else `default_count` from 0.
std::vector<uint64_t> random_seeds(int default_count);

}  // namespace ferrule::testing
