// Cuts a group along its outermost axis, such as tokens or images, into slices that never read each other's
// results. Each can then have a block or a cluster to itself.
#pragma once

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// The most independent slices, up to `limit`; 1 if the group cannot be cut or its sizes are not fixed.
int independent_slices(const GroupView& group, int limit);

/// The step for one of `count` slices, whose number is the symbol `slice`.
Step slice_of(const Step& step, int count, const Expr& slice);

}  // namespace ferrule::cuda
