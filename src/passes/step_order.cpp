#include "passes/step_order.h"

#include <algorithm>
#include <utility>

#include "passes/step_editor.h"

namespace ferrule::passes {

std::vector<std::set<int>> prerequisites_of_steps(Segment& segment) {
  const StepEditor editor(segment);
  std::vector<std::vector<int>> writers(segment.memory.buffers.size());
  std::vector<std::set<int>> needs(segment.steps.size());
  for (int position = 0; position < editor.size(); ++position) {
    const Step& step = segment.steps[position];
    std::set<int> written;
    for (const Store& store : step.stores) written.insert(step.buffers[store.slot]);
    for (const int buffer : step.buffers) {
      const std::set<int>& readers = editor.readers(buffer);
      if (!written.contains(buffer) || readers.contains(position))
        needs[position].insert(writers[buffer].begin(), writers[buffer].end());
      if (written.contains(buffer) && step.as<ScatterAnchor>() != nullptr)
        needs[position].insert(readers.begin(), readers.lower_bound(position));
    }
    for (const int buffer : written) writers[buffer].push_back(position);
  }
  return needs;
}

void move_results_to_last_writers(Segment& segment) {
  std::vector<int> last_writer(segment.memory.buffers.size());
  for (int position = 0; position < std::ssize(segment.steps); ++position) {
    const Step& step = segment.steps[position];
    for (const Store& store : step.stores) last_writer[step.buffers[store.slot]] = position;
  }
  for (int position = 0; position < std::ssize(segment.steps); ++position) {
    for (const int result : std::exchange(segment.steps[position].info.results, {}))
      segment.steps[std::max(position, last_writer[result])].info.results.push_back(result);
  }
}

}  // namespace ferrule::passes
