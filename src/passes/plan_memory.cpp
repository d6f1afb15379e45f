#include "passes/plan_memory.h"

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::passes {
namespace {

/// Searching for gaps takes time in the sum of all lifetimes. Past this, buffers are only stacked.
constexpr int64_t kMostLiveSteps = 4'000'000;

struct Slot {
  Lifetime life;
  /// A double, since an absurd size must get as far as its error message.
  double bytes = 0;
  double offset = 0;
};

std::vector<Slot> slots_of(const Segment& segment, std::span<const int64_t> symbols) {
  const std::vector<Buffer>& buffers = segment.memory.buffers;
  std::vector<Slot> slots(buffers.size(), {{-1, 0, 0}});
  for (int step = 0; step < static_cast<int>(segment.steps.size()); ++step) {
    for (const int buffer : segment.steps[step].buffers) {
      Lifetime& life = slots[buffer].life;
      life = {buffer, life.buffer < 0 ? step : life.first_step, step};
    }
  }
  std::erase_if(slots, [&](const Slot& slot) {
    return slot.life.buffer < 0 || buffers[slot.life.buffer].place != Place::Arena;
  });
  for (Slot& slot : slots) {
    const Buffer& buffer = buffers[slot.life.buffer];
    slot.bytes = size_of(buffer.dtype);
    for (const int64_t dim : evaluate_shape(buffer.shape, symbols))
      slot.bytes *= static_cast<double>(std::max<int64_t>(dim, 1));
  }
  return slots;
}

/// Largest first, each in the lowest gap that holds it.
void fit_into_gaps(std::vector<Slot>& slots, size_t steps) {
  std::ranges::stable_sort(slots, std::greater(), &Slot::bytes);
  std::vector<std::vector<const Slot*>> alive_at(steps);
  for (Slot& slot : slots) {
    std::vector<const Slot*> neighbours;
    for (int step = slot.life.first_step; step <= slot.life.last_step; ++step) {
      for (const Slot* other : alive_at[step]) {
        if (step == slot.life.first_step || step == other->life.first_step) neighbours.push_back(other);
      }
      alive_at[step].push_back(&slot);
    }
    std::ranges::sort(neighbours, {}, &Slot::offset);
    for (const Slot* other : neighbours) {
      if (slot.offset + slot.bytes <= other->offset) break;
      slot.offset = std::max(slot.offset, other->offset + other->bytes);
    }
  }
}

}  // namespace

void plan_memory(Segment& segment, std::span<const int64_t> typical_symbols) {
  std::vector<Slot> slots = slots_of(segment, typical_symbols);
  const auto length = [](const Slot& slot) { return slot.life.last_step - slot.life.first_step + 1; };
  int64_t live_steps = 0;
  for (const Slot& slot : slots) live_steps += length(slot);
  const int64_t mean_alive = live_steps / std::max<int64_t>(static_cast<int64_t>(segment.steps.size()), 1);
  if (live_steps * std::max<int64_t>(mean_alive / 64, 1) <= kMostLiveSteps) {
    fit_into_gaps(slots, segment.steps.size());
    std::ranges::stable_sort(slots, {}, &Slot::offset);
  } else {
    std::ranges::stable_sort(slots, std::greater(), length);
  }
  for (const Slot& slot : slots) segment.memory.stacking.push_back(slot.life);
}

}  // namespace ferrule::passes
