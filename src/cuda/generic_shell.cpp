#include "cuda/generic_shell.h"

#include <fmt/core.h>

#include <algorithm>

namespace ferrule::cuda {

Candidate generic_kernel(const KernelInterface& interface, std::string_view kind, std::string tactic,
                         const std::string& body, const Expr& blocks, int threads, BlockUse use) {
  Candidate candidate;
  // The digest tells different kernels apart in a profile.
  candidate.kernel_name = fmt::format("ferrule_{}_{}", kind, digest(body).hex().substr(0, 6));
  candidate.text = {.header = "rows.cuh",
                    .parameters = interface.parameters(),
                    .body = fmt::format("  start_next_kernel();\n{}  await_previous_kernel();\n{}",
                                        interface.constant_prefetches(), body)};
  candidate.tiling = {
      .tiles = blocks, .band_points = use.points, .array_bytes = use.array_bytes, .plain_accesses = true};
  candidate.launch = {.when = boolean(true),
                      .blocks = blocks,
                      .threads = threads,
                      .arguments = interface.arguments(),
                      .tactic = std::move(tactic)};
  write_source(candidate);
  return candidate;
}

std::vector<std::vector<Expr>> lane_points(const Expr& first, int width, const Shape& shape,
                                           const Layout& order) {
  std::vector<std::vector<Expr>> points;
  points.reserve(width);
  for (int lane = 0; lane < width; ++lane)
    points.push_back(unflatten_offset(first * width + lane, shape, order));
  return points;
}

int widest_vector(const StepView& view, const Expr& innermost_extent) {
  int narrowest = 8;
  for (int slot = 0; slot < view.packed_slot(); ++slot)
    narrowest = std::min(narrowest, size_of(view.buffer(slot).dtype));
  int width = 16 / std::max(narrowest, 2);
  while (width > 1 && !is_multiple_of(innermost_extent, width)) width /= 2;
  return width;
}

Expr innermost_extent(const Shape& shape, const Layout& order) {
  Expr extent = 1;
  for (const int axis : axis_order(order, shape.size())) {
    if (!shape[axis].is(1)) extent = shape[axis];
  }
  return extent;
}

std::string point_declaration(const Expr& count, int per_block, std::string_view within_block) {
  return fmt::format("const {0} point = {0}(blockIdx.x) * {1} + {2};", value_type(count + per_block),
                     per_block, within_block);
}

}  // namespace ferrule::cuda
