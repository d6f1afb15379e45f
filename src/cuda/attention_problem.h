// What the attention kernels need to know of a step, and the code through which they reach its expressions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/kernel_interface.h"

namespace ferrule::cuda {

struct AttentionSizes {
  explicit AttentionSizes(const Step& step);

  /// [batch..., first, second], with the batch as index 0.
  std::vector<Expr> at(const Expr& first, const Expr& second) const;

  const AttentionAnchor& anchor;
  Shape batch_shape;
  Expr queries;
  Expr keys;
  int64_t head;
  int64_t value;
};

Expr score_at(const AttentionAnchor& anchor, std::span<const Expr> point, int lane);

/// The members of a `Tile` struct that do not depend on the tactic.
std::string attention_constants(const StepView& view);

/// The method `NAME_count`.
std::string count_method(KernelInterface& interface, std::string_view name, const Expr& count);

/// The methods `score`, for `lanes` neighbouring keys, and `finish`, for an octet of results.
std::string score_and_finish_methods(KernelInterface& interface, const Step& step, int lanes);

}  // namespace ferrule::cuda
