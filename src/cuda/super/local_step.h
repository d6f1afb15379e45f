// Steps whose results each follow from a few neighbouring inputs: maps, pooling and depthwise convolutions.
// One thread can compute them inside another step's kernel.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/code_writer.h"
#include "cuda/super/group.h"

namespace ferrule::cuda {

constexpr int kOperandChunkBytes = 16;

struct LocalStep {
  /// Unset for a map. Its extents are constants.
  std::optional<Reduce> window;
  Packing packing = Packing::None;

  int64_t terms() const { return window ? product(window->extents).value().i : 1; }
};

std::optional<LocalStep> as_local_step(const StepView& view);

/// Whether all that `producer` writes is `slot` of the member after it, and nothing else needs that.
bool feeds_only_next(const GroupView& group, int producer, int slot);

/// Whether the step's one store fills its buffer in the order of its domain.
bool stores_densely(const Step& step);

/// Roughly the instructions that a step's stores take for each point.
int store_instructions(const Step& step);

/// Reduces the window at each of `points`, and binds the results as the lanes' accumulators.
void write_windows(CodeWriter& writer, const Reduce& window, std::span<const std::vector<Expr>> points);

/// Returns the 16 bytes that a step which stores densely would leave at `offset`, which is aligned.
void write_chunk(CodeWriter& writer, const StepView& view, const LocalStep& local, const Expr& offset);

}  // namespace ferrule::cuda
