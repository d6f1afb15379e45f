// The shapes that the patch kernel can take, and a model of their speed.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/super/patch_problem.h"

namespace ferrule::cuda {

struct PatchTactic {
  /// A patch's outputs.
  int height = 1;
  int width = 1;
  /// Those of them that a thread takes at once.
  int pixels = 1;
  /// Sets of four warps, which take runs of the convolution's pixels in turn.
  int groups = 1;
  /// Blocks on a multiprocessor.
  int resident = 1;

  /// The rest follows from those. The channels are cut into slices, and a block has one.
  int slices = 1;
  int channels = 64;
  int run = 64;
  int turns = 1;
  int input_rows = 0;
  int input_chunks = 0;
  /// The chunks of the input that a thread has under way together.
  int filled_at_once = 1;
  /// Pixels from one row to the next, in the input's planes and in the results.
  int pitch = 0;
  int plane_bytes = 0;
  /// Elements from one pixel of the results to the next.
  int result_pitch = 0;
  /// Shared memory holds the input, the results and then the filter.
  int results_at = 0;
  int filter_at = 0;
  int shared_bytes = 0;

  int threads() const { return groups * 128; }
  std::string name() const;
};

/// At most `limit` that fit the chip, the most promising first.
std::vector<PatchTactic> patch_tactics(const PatchProblem& problem, const Target& target,
                                       std::span<const int64_t> symbols, size_t limit);

inline bool has_wgmma(const Target& target) { return target.architecture == 90; }

}  // namespace ferrule::cuda
