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
/// holds a convolution's groups one after the other. TilesForOctets is MatrixTiles with the depth in the
/// order in which the threads hold the results of an earlier product.
enum class Packing : uint8_t { None, MatrixTiles, DenseMatrixTiles, OutputsInnermost, TilesForOctets };

/// Arguments that depend on a step's neighbours, by position.
struct ChainArguments {
  int reversed = 0;
  /// An address, and then its length.
  int prefetch = 0;
};

struct Parameter {
  std::string type;
  std::string name;
};

/// A kernel's code apart from its `__global__` shell, so that a super kernel can make a function of it.
struct KernelText {
  /// The device header that it needs besides scalar.cuh.
  std::string header;
  std::string definitions;
  std::vector<Parameter> parameters;
  std::string body;
  /// The blocks that must fit one multiprocessor, which limits its registers. 0 asks for nothing.
  int resident = 0;
};

/// How a kernel runs as a member of a chain or a persistent kernel, which call it once for each of its tiles.
struct Tiling {
  /// It is called as block t of `tiles`.
  Expr tiles;
  /// Each `band_tiles` tiles in a row compute `band_points` points in a row, in the step's order. With no
  /// points, nothing is known about which tile computes what.
  int64_t band_tiles = 1;
  int64_t band_points = 0;
  /// Shared memory that it takes through FERRULE_BLOCK_ARRAY.
  int array_bytes = 0;
  /// Whether it reaches its buffers by plain loads and stores, so that they may lie in shared memory.
  bool plain_accesses = false;
  /// Whether it uses the copy engine and wgmma, and so the first threads of a block and their own barriers.
  bool asynchronous = false;
};

/// What a super kernel does for one of its steps.
struct Member {
  Packing packing = Packing::None;
  std::string tactic;
  bool tensor_cores = false;
};

/// One way to run a step or a group of steps, or any other of the same structure.
struct Candidate {
  std::string kernel_name;
  std::string source;
  /// Its addresses name slots of the step rather than buffers, and its binary is not set.
  runtime::Launch launch;
  Packing packing = Packing::None;
  std::optional<ChainArguments> chain;
  KernelText text = {};
  /// Unset if it can only be a launch of its own.
  std::optional<Tiling> tiling = std::nullopt;

  /// The rest is for a group, whose slots GroupView numbers.
  std::vector<Member> members = {};
  SuperForm form = SuperForm::Any;
  /// Slots whose values never reach memory.
  std::vector<int> on_chip = {};
  /// The constant at `table_slot()`.
  std::vector<int32_t> table = {};
};

/// Sets the source, from the name, the text and the launch's threads.
void write_source(Candidate& candidate);

}  // namespace ferrule::cuda
