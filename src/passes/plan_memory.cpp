#include "passes/plan_memory.h"

namespace ferrule::passes {

void plan_memory(Segment& segment, std::span<const int64_t> typical_symbols) {
  SegmentMemory& memory = segment.memory;
  memory.stacking.assign(memory.buffers.size(), {-1, 0, 0});
  for (int step = 0; step < static_cast<int>(segment.steps.size()); ++step) {
    for (const int buffer : segment.steps[step].buffers) {
      Lifetime& life = memory.stacking[buffer];
      life = {buffer, life.buffer < 0 ? step : life.first_step, step};
    }
  }
  std::erase_if(memory.stacking, [&](const Lifetime& life) {
    return life.buffer < 0 || memory.buffers[life.buffer].place != Place::Arena;
  });
  order_stacking(memory, typical_symbols);
}

}  // namespace ferrule::passes
