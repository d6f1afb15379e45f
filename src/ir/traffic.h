// How much memory steps must read and write, for the roofline.
#pragma once

#include <set>
#include <span>

#include "ir/program.h"

namespace ferrule {

/// The bytes of the parts of buffers that `steps` use when they are one launch, such as the rows that a
/// gather picks. No buffer counts for more than its size, and those `on_chip` count for nothing.
Expr bytes_moved(const Segment& segment, std::span<const Step> steps, const std::set<int>& on_chip = {});

}  // namespace ferrule
