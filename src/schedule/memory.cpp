#include "schedule/memory.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>

#include "support/error.h"
#include "support/text.h"

namespace ferrule {
namespace {

/// No machine has this much, and a sum of two such sizes cannot overflow.
constexpr int64_t kLargestArena = int64_t{1} << 60;

int64_t aligned_size(const Buffer& buffer, std::span<const int64_t> symbols) {
  const Dims dims = evaluate_shape(buffer.shape, symbols);
  const int64_t elements = element_count(dims);
  if (elements > kLargestArena / size_of(buffer.dtype)) {
    fail("tensor {} of shape {} is too large for any memory", in_quotes(buffer.name), to_string(dims));
  }
  const int64_t bytes = elements * size_of(buffer.dtype);
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

int64_t add_sizes(int64_t a, int64_t b) {
  if (a + b > kLargestArena) fail("the tensors of this run are too large for any memory");
  return a + b;
}

/// The top of the arena at each step.
class Skyline {
 public:
  /// Lays `bytes` on top of everything in the steps from `first` to `last`, and returns where they start.
  /// Each stretch that it looks at is merged away, so n calls take O(n log n).
  int64_t stack(int64_t first, int64_t last, int64_t bytes) {
    const auto begin = split_at(first);
    const auto end = split_at(last + 1);
    int64_t offset = 0;
    for (auto stretch = begin; stretch != end; ++stretch) offset = std::max(offset, stretch->second);
    heights_.erase(std::next(begin), end);
    begin->second = add_sizes(offset, bytes);
    return offset;
  }

 private:
  using Heights = std::map<int64_t, int64_t>;

  Heights::iterator split_at(int64_t step) {
    const auto after = heights_.upper_bound(step);
    return heights_.try_emplace(after, step, std::prev(after)->second);
  }

  /// Each height holds from its step up to the next entry's.
  Heights heights_ = {{std::numeric_limits<int64_t>::min(), 0}};
};

}  // namespace

ArenaPlacement place_in_arena(const SegmentMemory& memory, std::span<const int64_t> symbols) {
  ArenaPlacement placement{std::vector<int64_t>(memory.buffers.size(), 0), 0};
  Skyline skyline;
  for (const Lifetime& life : memory.stacking) {
    if (life.last_step < life.first_step) internal_error("buffer {} dies before it is written", life.buffer);
    const int64_t bytes = aligned_size(memory.buffers[life.buffer], symbols);
    const int64_t offset = skyline.stack(life.first_step, life.last_step, bytes);
    placement.offsets[life.buffer] = offset;
    placement.bytes = std::max(placement.bytes, offset + bytes);
  }
  return placement;
}

int64_t peak_live_bytes(const SegmentMemory& memory, std::span<const int64_t> symbols) {
  // Sorted by step, and within a step the deaths come first.
  std::vector<std::pair<int64_t, int64_t>> changes;
  for (const Lifetime& life : memory.stacking) {
    const int64_t bytes = aligned_size(memory.buffers[life.buffer], symbols);
    changes.emplace_back(life.first_step, bytes);
    changes.emplace_back(int64_t{life.last_step} + 1, -bytes);
  }
  std::sort(changes.begin(), changes.end());
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& change : changes) {
    live = add_sizes(live, change.second);
    peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace ferrule
