#include <algorithm>

#include "passes/merge_steps.h"
#include "passes/step_order.h"

namespace ferrule::passes {

void delay_query_products(Segment& segment) {
  std::vector<Step>& steps = segment.steps;
  for (int reader = 0; reader < std::ssize(steps); ++reader) {
    const auto* attention = steps[reader].as<AttentionAnchor>();
    if (attention == nullptr) continue;
    const int queries = steps[reader].buffers[attention->queries.slot];
    const auto writes_queries = [&](const Step& step) {
      return std::ranges::any_of(step.stores,
                                 [&](const Store& store) { return step.buffers[store.slot] == queries; });
    };
    const int product = static_cast<int>(std::ranges::find_if(steps, writes_queries) - steps.begin());
    if (product + 1 >= reader || steps[product].as<MatMulAnchor>() == nullptr ||
        steps[reader].buffers[attention->keys.slot] != queries)
      continue;
    const std::vector<std::set<int>> needs = prerequisites_of_steps(segment);
    if (std::any_of(needs.begin() + product, needs.begin() + reader,
                    [&](const std::set<int>& needed) { return needed.contains(product); }))
      continue;
    std::rotate(steps.begin() + product, steps.begin() + product + 1, steps.begin() + reader);
    move_results_to_last_writers(segment);
  }
}

}  // namespace ferrule::passes
