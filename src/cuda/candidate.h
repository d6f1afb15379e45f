#pragma once

#include <optional>
#include <string>

#include "ir/program.h"
#include "runtime/plan.h"

namespace ferrule::cuda {

/// The chip that code is generated for.
struct Target {
  /// 90 for sm_90.
  int architecture = 90;
  int multiprocessors = 132;
  /// Another architecture that is to run this one's kernels, within this one's limits.
  std::optional<int> emulated_on = std::nullopt;

  int binary_architecture() const { return emulated_on.value_or(architecture); }
};

/// A step with what it refers to.
struct StepView {
  const Program& program;
  const Segment& segment;
  const Step& step;

  const Buffer& buffer(int slot) const { return segment.buffer_of(step, slot); }
  /// One past the step's own slots: its weights, rearranged as a candidate wants them.
  int packed_slot() const { return static_cast<int>(step.buffers.size()); }
};

/// MatrixTiles pads each tap of a window to whole steps. DenseMatrixTiles pads only the whole depth, and
/// holds a convolution's groups one after the other.
enum class Packing : uint8_t { None, MatrixTiles, DenseMatrixTiles, OutputsInnermost };

/// Arguments that depend on a step's neighbours, by position.
struct ChainArguments {
  int reversed = 0;
  /// An address, and then its length.
  int prefetch = 0;
};

/// One way to run a step, or any other of the same structure.
struct Candidate {
  std::string kernel_name;
  std::string source;
  /// Its addresses name slots of the step rather than buffers, and its binary is not set.
  runtime::Launch launch;
  Packing packing = Packing::None;
  std::optional<ChainArguments> chain;
};

}  // namespace ferrule::cuda
