#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cuda/plan_builder.h"
#include "runtime/bound_launch.h"

namespace ferrule::cuda {

/// Noise for the [spans, rows, 2] totals of a folded norm, from which every row gets a variance well above 0.
/// With noise of both signs, some rows get almost none, and their results overflow in one order of summation
/// and not in another.
std::vector<float> plausible_row_totals(int64_t count);

/// Runs launches of a plan in the making on a GPU, with random data. Used on the thread that made it.
class Workbench {
 public:
  Workbench(int device, runtime::Plan& plan, KernelCompiler& compiler);

  /// A segment's buffers at some sizes. Constants are added as launches ask for them.
  struct Memory {
    int segment = 0;
    std::vector<int64_t> symbols;
    std::vector<void*> addresses;
    std::vector<std::shared_ptr<void>> allocations;
    char* arena = nullptr;
    int64_t arena_bytes = 0;
  };

  /// Gives each of `buffers` that is no constant memory of its own, filled with noise.
  Memory separate_buffers(int segment, std::span<const int64_t> symbols, std::span<const int> buffers);
  /// Gives the step's row totals, if it has any, `plausible_row_totals`.
  void fill_row_totals(const Step& step, Memory& memory);
  /// Lays out the whole segment as a run does.
  Memory whole_segment(int segment, std::span<const int64_t> symbols);

  /// Moves the arena's buffers to where `layout` has them. Graphs that were captured before stay valid.
  static void rearrange(Memory& memory, const SegmentMemory& layout);

  /// Runs a launch once, with `results` first filled with NaN, and waits.
  void run_once(const runtime::Launch& launch, Memory& memory, std::span<const int> results);
  /// The largest relative L2 distance between `buffers` of the two.
  double distance(const Memory& actual, const Memory& expected, std::span<const int> buffers);

  driver::Graph capture(std::span<const runtime::Launch> launches, Memory& memory, int repeats = 1);
  /// So many that the start of their graph does not count.
  int repeats_for(std::span<const runtime::Launch> launches, Memory& memory);
  /// The median microseconds of each graph. They take turns, so that a drifting clock favours none.
  std::vector<double> time(std::span<const driver::Graph> graphs, int rounds);

 private:
  const Buffer& buffer_of(const Memory& memory, int buffer) const {
    return plan_.segments[memory.segment].memory.buffers[buffer];
  }
  void allocate_with_noise(Memory& memory, int buffer);
  runtime::BoundLaunch bind(const runtime::Launch& launch, Memory& memory);
  void launch_helper(DType dtype, bool compares, std::vector<void*> arguments);

  driver::DeviceScope scope_;
  driver::Stream stream_;
  runtime::Plan& plan_;
  KernelCompiler& compiler_;
  std::map<int, driver::Kernel> kernels_;
  std::map<std::pair<DType, bool>, driver::Kernel> helpers_;
  std::map<int, std::shared_ptr<void>> constants_;
  /// Two doubles for `distance`, then a failure flag that nothing reads.
  std::shared_ptr<void> scratch_;
};

}  // namespace ferrule::cuda
