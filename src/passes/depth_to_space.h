#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ferrule::passes {

/// A transposed convolution is a plain one with a run of channels for each phase of the stride, and a Map
/// that spreads those runs over the pixels. If `access` is that Map's, of `shape`, this gives the coordinates
/// at which it takes the element `source_at`.
std::optional<std::vector<Expr>> invert_depth_to_space(const Expr& access, const Shape& shape,
                                                       const Shape& source, int64_t groups,
                                                       std::span<const Expr> source_at);

}  // namespace ferrule::passes
