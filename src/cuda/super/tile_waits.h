// Which tasks of a persistent kernel wait for which. A member's tasks form bands, and each band has a
// counter.
#pragma once

#include <vector>

#include "cuda/super/group.h"

namespace ferrule::cuda {

/// A warp polls them side by side.
constexpr int kMostWaits = 32;

struct MemberTasks {
  Tiling tiling;
  int64_t task_tiles = 1;
};

/// As in kernels/persistent.cuh.
struct TileWait {
  /// The members' own come first, in order.
  int counter = 0;
  /// 0 for all tasks of that member.
  int target = 0;

  bool operator==(const TileWait&) const = default;
};

struct MemberWaits {
  /// Unset if it depends on the symbols.
  std::optional<int64_t> tasks;
  /// 0 if all its tasks are one band, which has no counter but the member's.
  int64_t band_tasks = 0;
  int first_counter = 0;
  /// For each band, equally many.
  std::vector<std::vector<TileWait>> waits;
  bool is_awaited = false;
};

struct TileWaits {
  std::vector<MemberWaits> members;
  /// 0 if nothing waits.
  int counters = 0;
};

/// Bands wait for those whose stores they may load. Where that is not known, they wait for whole members.
/// Nothing if a member depends on more than `kMostWaits` others.
std::optional<TileWaits> plan_waits(const GroupView& group, std::span<const MemberTasks> members);

/// Why the tasks, drawn in order, could come to a halt; nothing if every wait is sure to end.
std::optional<std::string> why_deadlocks(const TileWaits& plan);

}  // namespace ferrule::cuda
