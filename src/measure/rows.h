// Cuts a model down to the work that a few rows of its outputs need, which makes checking a large batch
// cheap.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ferrule::measure {

/// Positions on a tensor's first axis, from `begin` up to but not including `end`.
struct Rows {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t count() const { return end - begin; }
  bool operator==(const Rows&) const = default;
};

/// The first dimension that all outputs share. Nothing if they share none, or if the model has a symbolic
/// size or control flow.
std::optional<int64_t> output_rows(const Model& model);

/// A model with the same inputs, whose outputs are exactly these rows of the original's. It does not take
/// rows to be independent: where one depends on others, those are computed too. `output_rows` must be set.
Model keep_rows(const Model& model, Rows rows);

Tensor rows_of(const Tensor& tensor, Rows rows);

}  // namespace ferrule::measure
