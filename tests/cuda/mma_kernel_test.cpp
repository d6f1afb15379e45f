#include <gtest/gtest.h>

#include <cstdlib>

#include "cuda/candidates.h"
#include "cuda/chips.h"
#include "cuda/emulator.h"
#include "helpers/difference.h"
#include "helpers/matrix_cases.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

struct EmulatedCase {
  MatrixCase test;
  Program program;
  /// The steps before the matrix step.
  std::vector<int> preparation;
  std::vector<std::pair<int, std::string>> tactics;
};

/// Each case takes its turn at another of its tactics.
EmulatedCase emulated_case(const MatrixCase& test, size_t turn, Emulator& emulator) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  EmulatedCase emulated{test, passes::lower(test.model, {.tensor_cores = true}), {}, {}};
  const Segment& segment = emulated.program.segments.at(0);
  for (const Step& step : segment.steps) {
    const std::vector<cuda::Candidate> ranked =
        cuda::list_candidates({emulated.program, segment, step}, cuda::target_for(86), {}, 1000).ranked;
    if (&step != &segment.steps.back()) {
      emulated.preparation.push_back(emulator.add(ranked.front()));
      continue;
    }
    EXPECT_TRUE(ranked.front().launch.tensor_cores)
        << test.name << ": " << ranked.front().launch.fallback_reason;
    for (size_t i = 0; i < ranked.size(); ++i) {
      if (all || i == turn * 5 % ranked.size())
        emulated.tactics.emplace_back(emulator.add(ranked[i]), ranked[i].launch.tactic);
    }
  }
  return emulated;
}

TEST(MmaKernel, AgreesWithTheReferenceAsHostCode) {
  Emulator emulator;
  std::vector<EmulatedCase> cases;
  for (const MatrixCase& test : small_matrix_cases())
    cases.push_back(emulated_case(test, cases.size(), emulator));
  emulator.compile();
  for (const EmulatedCase& emulated : cases) {
    const std::vector<Tensor> expected = reference::run(emulated.test.model, emulated.test.inputs);
    for (const auto& [kernel, tactic] : emulated.tactics) {
      std::vector<int> kernels = emulated.preparation;
      kernels.push_back(kernel);
      const std::vector<Tensor> actual = run_schedule(
          emulated.program.schedule, *emulator.executor(emulated.program, {kernels}), emulated.test.inputs);
      EXPECT_EQ(first_difference(expected, actual, emulated.test.tolerance), "")
          << emulated.test.name << ": " << tactic;
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
