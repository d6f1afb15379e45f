// What the generic kernels have in common.
#pragma once

#include <string>

#include "cuda/kernel_interface.h"

namespace ferrule::cuda {

/// What one block of a generic kernel takes.
struct BlockUse {
  /// The points that it computes, if they follow those of the block before it in the step's order.
  int64_t points = 0;
  int array_bytes = 0;
};

/// Puts `body` into a kernel, behind the wait for the previous one.
Candidate generic_kernel(const KernelInterface& interface, std::string_view kind, std::string tactic,
                         const std::string& body, const Expr& blocks, int threads, BlockUse use = {});

/// The coordinates of `width` consecutive points of a shape, walked in `order`, from `first * width` on.
std::vector<std::vector<Expr>> lane_points(const Expr& first, int width, const Shape& shape,
                                           const Layout& order);

/// The most lanes, up to 8, that divide the innermost axis and fill 16 bytes with the narrowest element that
/// the step moves.
int widest_vector(const StepView& view, const Expr& innermost_extent);

/// The size of the axis that a walk in `order` takes first; 1 for a scalar.
Expr innermost_extent(const Shape& shape, const Layout& order);

/// Declares `point`, this thread's number among `count`, with `per_block` in each block.
std::string point_declaration(const Expr& count, int per_block, std::string_view within_block);

}  // namespace ferrule::cuda
