#include <algorithm>

#include "expr/traverse.h"
#include "schedule/memory.h"

namespace ferrule {
namespace {

/// Searching for gaps takes time in the sum of all lifetimes. Past this, buffers are only stacked.
constexpr int64_t kMostLiveSteps = 4'000'000;

struct StackSlot {
  Lifetime life;
  /// A double, since an absurd size must get as far as its error message.
  double bytes = 0;
  double offset = 0;
};

std::vector<StackSlot> slots_of(const SegmentMemory& memory, std::span<const int64_t> symbols) {
  std::vector<StackSlot> slots;
  for (const Lifetime& life : memory.stacking) {
    const Buffer& buffer = memory.buffers[life.buffer];
    double bytes = size_of(buffer.dtype);
    for (const int64_t dim : evaluate_shape(buffer.shape, symbols))
      bytes *= static_cast<double>(std::max<int64_t>(dim, 1));
    slots.push_back({life, bytes});
  }
  std::ranges::sort(slots, {}, [](const StackSlot& slot) { return slot.life.buffer; });
  return slots;
}

/// Largest first, each in the lowest gap that holds it.
void fit_into_gaps(std::vector<StackSlot>& slots, size_t steps) {
  std::ranges::stable_sort(slots, std::greater(), &StackSlot::bytes);
  std::vector<std::vector<const StackSlot*>> alive_at(steps);
  for (StackSlot& slot : slots) {
    std::vector<const StackSlot*> neighbours;
    for (int step = slot.life.first_step; step <= slot.life.last_step; ++step) {
      for (const StackSlot* other : alive_at[step]) {
        if (step == slot.life.first_step || step == other->life.first_step) neighbours.push_back(other);
      }
      alive_at[step].push_back(&slot);
    }
    std::ranges::sort(neighbours, {}, &StackSlot::offset);
    for (const StackSlot* other : neighbours) {
      if (slot.offset + slot.bytes <= other->offset) break;
      slot.offset = std::max(slot.offset, other->offset + other->bytes);
    }
  }
}

}  // namespace

void order_stacking(SegmentMemory& memory, std::span<const int64_t> symbols) {
  std::vector<StackSlot> slots = slots_of(memory, symbols);
  int64_t steps = 1;
  for (const Lifetime& life : memory.stacking) steps = std::max<int64_t>(steps, life.last_step + 1);
  const auto length = [](const StackSlot& slot) { return slot.life.last_step - slot.life.first_step + 1; };
  int64_t live_steps = 0;
  for (const StackSlot& slot : slots) live_steps += length(slot);
  const int64_t mean_alive = live_steps / steps;
  if (live_steps * std::max<int64_t>(mean_alive / 64, 1) <= kMostLiveSteps) {
    fit_into_gaps(slots, steps);
    std::ranges::stable_sort(slots, {}, &StackSlot::offset);
  } else {
    std::ranges::stable_sort(slots, std::greater(), length);
  }
  memory.stacking.clear();
  for (const StackSlot& slot : slots) memory.stacking.push_back(slot.life);
}

}  // namespace ferrule
