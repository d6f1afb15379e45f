// The parts of attention that the standard operators and ONNX Runtime's share. Heads are [batch, head,
// position, feature].
#pragma once

#include "onnx/ops/common.h"

namespace ferrule::onnx {

/// From [batch, position, head * feature], and back.
Operand split_heads(const Operand& x, int64_t heads);
Operand merge_heads(const Operand& x);

/// `left` times `right` for each head, where `right` may have fewer heads that neighbours in `left` share.
Operand multiply_heads(const Operand& left, const Operand& right);

/// Queries times keys, times the node's `scale` or else one over the root of the feature count.
Operand attention_scores(const Call& call, const Operand& queries, const Operand& keys);
/// Squashes scores by the node's `softcap`, if it has one.
Operand soft_capped(const Call& call, const Operand& scores);

/// The cosine and sine for a batch item, a position and a pair of features.
using Angles = std::function<std::pair<Expr, Expr>(const Expr& item, const Expr& position, const Expr& pair)>;
/// Rotates the first `2 * pairs` features of each head.
Operand rotate_heads(const Operand& x, const Expr& pairs, bool interleaved, const Angles& angles);
/// Looks the angles up in tables [position, pair], at positions that may come from data.
Angles angles_from_tables(const Operand& cosines, const Operand& sines, const Expr& pairs,
                          const std::function<Expr(const Expr& item, const Expr& position)>& row);

}  // namespace ferrule::onnx
