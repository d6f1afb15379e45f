#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/bound_launch.h"
#include "runtime/loaded_plan.h"
#include "runtime/stream_order.h"

namespace ferrule::runtime {

/// A segment's launches, for one set of sizes and addresses.
struct BoundSegment {
  /// By buffer.
  std::vector<void*> addresses;
  /// By step.
  std::vector<BoundLaunch> launches;
  driver::EditableGraph graph;
  /// By step, its node of `graph`. Empty if they are not known.
  std::vector<CUgraphNode> nodes;
  driver::Graph stamped_graph;
  /// Whether it was asked for before.
  bool repeated = false;
  int64_t last_use = 0;
};

/// Owns a context's arena, and keeps its segments bound. Is used inside a DeviceScope.
class SegmentBinder {
 public:
  /// A failed check of a segment's step writes `first_codes[segment] + step` to `failure_flag`. All must
  /// outlive the binder.
  SegmentBinder(const LoadedPlan& loaded, StreamOrder& streams, int32_t* failure_flag,
                const std::vector<int32_t>& first_codes);

  /// Valid until the next call. A few sets of addresses are kept for each set of sizes. Beyond those, the
  /// oldest moves to the new addresses, graph and all, so that ever new addresses cost little.
  BoundSegment& bind(int segment, std::span<const int64_t> symbols, std::span<void* const> inputs,
                     std::span<void* const> outputs);

 private:
  struct Request {
    int segment;
    std::span<const int64_t> symbols;
    std::span<void* const> inputs;
    std::span<void* const> outputs;
  };
  struct Entry {
    /// The inputs' addresses, then the outputs'.
    std::vector<void*> arrays;
    BoundSegment bound;
  };

  BoundSegment& find_or_bind(const Request& request);
  BoundSegment bind_anew(const Request& request);
  void move_to(const Request& request, BoundSegment& bound);
  BoundLaunch bind_step(const Request& request, size_t step, std::span<void* const> addresses);
  void reserve_arena(int64_t bytes);
  void* scratch_of(const Launch& launch);
  void forget_the_old();

  const LoadedPlan& loaded_;
  StreamOrder& streams_;
  int32_t* failure_flag_;
  const std::vector<int32_t>& first_codes_;

  /// Segments run one after another, so they share it.
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  /// Graphs of the caller's may replay in these for as long as the context lives.
  std::vector<std::shared_ptr<void>> captured_arenas_;
  std::map<const Launch*, std::shared_ptr<void>> scratches_;

  /// By the symbols' values and then the segment.
  std::map<std::vector<int64_t>, std::vector<Entry>> entries_;
  int64_t uses_ = 0;
  /// Of the latest request, kept for their capacity.
  std::vector<int64_t> key_;
  std::vector<void*> arrays_;
};

}  // namespace ferrule::runtime
