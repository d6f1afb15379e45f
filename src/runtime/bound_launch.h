#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "driver/handles.h"
#include "runtime/plan.h"

namespace ferrule::runtime {

/// What a launch's arguments refer to.
struct Bindings {
  std::span<const int64_t> symbols;
  /// By buffer.
  std::span<void* const> addresses;
  int32_t* failure_flag = nullptr;
  int32_t failure_code = 0;
  void* scratch = nullptr;
};

/// What its Scratch argument asks for; 0 if it has none.
int scratch_bytes(const Launch& launch);

/// A launch with every expression evaluated and every tensor map encoded.
class BoundLaunch {
 public:
  BoundLaunch(const Launch& launch, const driver::Kernel& kernel, const Bindings& bindings);

  /// With `dependent` set, the kernel may start while the one before it still runs.
  void enqueue(const driver::Stream& stream, bool dependent) const;

  /// Takes the place of `node`, a launch of the same kernel and grid, in later replays of `graph`.
  void replace(const driver::Graph& graph, CUgraphNode node) const;
  /// Whether an argument holds the address of a buffer that is marked.
  bool uses_any(const std::vector<bool>& buffers) const;

  /// The steps whose work it does.
  int steps() const { return steps_; }
  /// The same launch, with its MemberTicks argument set.
  BoundLaunch timing_members(uint64_t* ticks) const;

 private:
  void add_argument(const void* data, size_t bytes);
  std::vector<void*> argument_pointers() const;

  CUfunction function_;
  unsigned blocks_ = 0;
  unsigned cluster_;
  unsigned threads_;
  unsigned shared_bytes_;
  int steps_;
  std::optional<size_t> ticks_word_;
  std::vector<uint64_t> argument_words_;
  std::vector<size_t> argument_starts_;
  std::vector<int> buffers_;
};

}  // namespace ferrule::runtime
