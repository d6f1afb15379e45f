#include "runtime/plan.h"

#include "expr/traverse.h"
#include "support/error.h"

namespace ferrule::runtime {

const Launch& choose_variant(const PlannedStep& step, std::span<const int64_t> symbols) {
  for (const Launch& launch : step.variants) {
    if (evaluate(launch.when, symbols) != 0) return launch;
  }
  fail("step '{}' has no kernel for these sizes", step.info.name);
}

}  // namespace ferrule::runtime
