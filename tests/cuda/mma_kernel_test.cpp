#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "cuda/candidates.h"
#include "cuda/chips.h"
#include "cuda/emulator.h"
#include "helpers/difference.h"
#include "helpers/matrix_cases.h"
#include "helpers/random_graph.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/bind.h"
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

struct MatrixGraph {
  uint64_t seed;
  RandomGraph graph;
  Program program;
  std::vector<int> kernels;
};

/// Nothing unless one of its steps goes to tensor cores.
std::optional<MatrixGraph> matrix_graph(uint64_t seed, Emulator& emulator) {
  MatrixGraph made{seed, random_graph(seed, {.most_operations = 3, .control_flow = false}), {}, {}};
  made.program = passes::lower(
      made.graph.model,
      {.precision = seed % 3 == 0 ? passes::Precision::Tf32 : passes::Precision::Fp16, .tensor_cores = true});
  if (made.program.segments.size() != 1) return std::nullopt;
  const Segment& segment = made.program.segments[0];
  std::vector<cuda::Candidate> chosen;
  for (const Step& step : segment.steps) {
    cuda::CandidateList list = cuda::list_candidates({made.program, segment, step}, cuda::target_for(86),
                                                     typical_values(made.program.schedule.symbols), 8);
    std::erase_if(list.ranked, [](const cuda::Candidate& other) { return !other.launch.tensor_cores; });
    chosen.push_back(list.ranked.empty() ? list.baseline : list.ranked[seed % list.ranked.size()]);
  }
  if (std::ranges::none_of(chosen, [](const cuda::Candidate& each) { return each.launch.tensor_cores; }))
    return std::nullopt;
  for (const cuda::Candidate& candidate : chosen) made.kernels.push_back(emulator.add(candidate));
  return made;
}

/// These bring symbolic sizes, and views that nobody thought of.
TEST(MmaKernel, RunsRandomGraphsAsHostCode) {
  Emulator emulator;
  std::vector<MatrixGraph> graphs;
  for (const uint64_t seed : random_seeds(80)) {
    if (auto made = matrix_graph(seed, emulator)) graphs.push_back(std::move(*made));
  }
  ASSERT_FALSE(graphs.empty());
  emulator.compile();
  for (const MatrixGraph& made : graphs) {
    SCOPED_TRACE("FERRULE_RANDOM_SEEDS=" + std::to_string(made.seed) + ":1");
    const auto executor = emulator.executor(made.program, {made.kernels});
    for (const std::vector<Tensor>& inputs : made.graph.input_sets) {
      EXPECT_EQ(first_difference(reference::run(made.graph.model, inputs),
                                 run_schedule(made.program.schedule, *executor, inputs),
                                 std::max(made.graph.tolerance, tolerance_for(DType::F16))),
                "");
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
