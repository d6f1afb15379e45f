// Finds where in a product's result an attention step has its sequences and heads.
#pragma once

#include <array>
#include <optional>

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// The product's rows are the tokens of one sequence after the other. The attention's batch is every head of
/// one sequence after the other.
struct HeadColumns {
  Expr sequences;
  int64_t heads = 0;
  /// Of the queries, keys and values, with the head as index 0. They are multiples of `kColumnSpan`.
  std::array<Expr, 3> first_columns;
};

/// For a group of a product and an attention step. `result` is the product's one matrix of results.
/// Nothing if the attention reads that otherwise, or needs anything else that the product writes.
std::optional<HeadColumns> head_columns(const GroupView& group, const runtime::TensorMap& result);

}  // namespace ferrule::cuda
