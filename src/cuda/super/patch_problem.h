// A 2-D convolution with a map in front, a small-window step behind it or both, as kernels/patch.cuh sees
// them.
#pragma once

#include <optional>

#include "cuda/super/local_step.h"

namespace ferrule::cuda {

/// How a step's outputs along one axis read its inputs.
struct SlidingAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr pad = 0;
  Expr inputs;
  Expr outputs;

  /// The inputs from the first that so many neighbouring outputs read to the last.
  int64_t span(int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
};

struct SlidingWindow {
  SlidingAxis x;
  SlidingAxis y;
};

struct PatchProblem {
  /// The map in front, if the group starts with one.
  std::optional<LocalStep> front;
  /// The step behind the convolution. Where the group has none, it copies the results out.
  Step last;
  LocalStep behind;
  /// The load by which the last step reads the convolution's result.
  Expr result_load;
  SlidingWindow convolution;
  /// Its pads are constants.
  SlidingWindow window;
  DType input_type = DType::F16;
  DType result_type = DType::F16;
  Expr images;
  int64_t channels = 0;
  /// The 16-byte chunks of an input pixel in shared memory, how many of them hold data, and how many a tap
  /// reads.
  int64_t pixel_chunks = 0;
  int64_t data_chunks = 0;
  int64_t tap_chunks = 0;
  /// In the input's buffer, in elements.
  Expr pixel_stride;
  /// Whether the last step takes the largest of the very values that it reads.
  bool takes_maxima = false;
  /// Rough counts: for a chunk of the input, a result of the convolution, and a result of the last step.
  int front_instructions = 0;
  int epilogue_instructions = 0;
  int behind_instructions = 0;

  int convolution_member() const { return front ? 1 : 0; }
  /// Of 32 bytes.
  int64_t parts() const { return convolution.x.taps * convolution.y.taps * tap_chunks / 2; }
  /// The taps whose weights the last step has.
  int64_t filter_taps() const { return behind.packing == Packing::None ? 0 : behind.terms(); }
};

std::optional<PatchProblem> as_patch_problem(const GroupView& group);

}  // namespace ferrule::cuda
