// Cuts a group along its outermost axis, such as tokens or images, into slices that never read each other's
// results. Each can then have a block or a cluster to itself.
#pragma once

#include <set>

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// The most independent slices, up to `limit`; 1 if the group cannot be cut or its sizes are not fixed.
int independent_slices(const GroupView& group, int limit);

/// Those of which each slice touches only its own equal part.
std::set<int> evenly_sliced_buffers(const GroupView& group, int count);

/// The step for one of `count` slices, whose number is the symbol `slice`.
Step slice_of(const Step& step, int count, const Expr& slice);
/// A Sort or a Prefix has no offsets for `slice_of` to change, so its kernel's pointers move instead.
void point_rows_at_slice(Candidate& kernel, const StepView& part, const Expr& slice);

}  // namespace ferrule::cuda
