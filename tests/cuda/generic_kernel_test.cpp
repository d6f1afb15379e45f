#include <gtest/gtest.h>

#include <random>

#include "cuda/candidates.h"
#include "cuda/emulator.h"
#include "cuda/generic_kernels.h"
#include "helpers/difference.h"
#include "helpers/fused_cases.h"
#include "helpers/random_graph.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/bind.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

struct EmulatedGraph {
  uint64_t seed;
  RandomGraph graph;
  Program program;
  std::vector<std::vector<int>> kernels;
};

bool is_in_half(uint64_t seed) { return seed % 2 == 1; }

/// With a random tactic for each step.
EmulatedGraph emulated_graph(uint64_t seed, Emulator& emulator) {
  EmulatedGraph emulated{seed, random_graph(seed, {.most_elements = 1000}), {}, {}};
  emulated.program = passes::lower(
      emulated.graph.model,
      {.precision = is_in_half(seed) ? passes::Precision::Fp16 : passes::Precision::Fp32, .for_gpu = true});
  const Program& program = emulated.program;
  std::mt19937_64 random(seed);
  for (const Segment& segment : program.segments) {
    std::vector<int>& kernels = emulated.kernels.emplace_back();
    for (const Step& step : segment.steps) {
      const auto candidates =
          cuda::generic_candidates({program, segment, step}, typical_values(program.schedule.symbols), 6);
      kernels.push_back(emulator.add(candidates[random() % candidates.size()]));
    }
  }
  return emulated;
}

TEST(GenericKernels, AgreeWithTheReferenceAsHostCode) {
  Emulator emulator;
  std::vector<EmulatedGraph> graphs;
  for (const uint64_t seed : random_seeds(80)) graphs.push_back(emulated_graph(seed, emulator));
  emulator.compile();
  for (const EmulatedGraph& emulated : graphs) {
    SCOPED_TRACE("FERRULE_RANDOM_SEEDS=" + std::to_string(emulated.seed) + ":1");
    const auto executor = emulator.executor(emulated.program, emulated.kernels);
    const double tolerance = std::max(emulated.graph.tolerance,
                                      tolerance_for(is_in_half(emulated.seed) ? DType::F16 : DType::F32));
    for (const std::vector<Tensor>& inputs : emulated.graph.input_sets) {
      EXPECT_EQ(first_difference(reference::run(emulated.graph.model, inputs),
                                 run_schedule(emulated.program.schedule, *executor, inputs), tolerance),
                "");
    }
  }
}

/// Each tactic that needs no tensor cores, in turn, for the last step.
TEST(GenericKernels, RunFusedStepsWithEachTactic) {
  struct Run {
    const FusedCase* test;
    std::shared_ptr<Program> program;
    std::vector<int> kernels;
    std::string tactic;
  };
  const std::vector<FusedCase> cases = fused_cases();
  Emulator emulator;
  std::vector<Run> runs;
  for (const FusedCase& test : cases) {
    const auto program = std::make_shared<Program>(lower_for_gpu(test));
    const Segment& segment = program->segments.at(0);
    ASSERT_EQ(kinds_of(segment), test.kinds) << test.name << "\n" << to_string(*program);
    std::vector<int> kernels;
    std::vector<cuda::Candidate> candidates;
    for (const Step& step : segment.steps) {
      const cuda::CandidateList list =
          cuda::list_candidates({*program, segment, step}, {}, typical_values(test.model.symbols), 16);
      kernels.push_back(emulator.add(list.baseline));
      candidates = list.ranked;
      candidates.push_back(list.baseline);
    }
    for (const cuda::Candidate& candidate : candidates) {
      if (candidate.launch.tensor_cores) continue;
      kernels.back() = emulator.add(candidate);
      runs.push_back({&test, program, kernels, candidate.launch.tactic});
    }
  }
  emulator.compile();
  for (const Run& run : runs) {
    const std::vector<Tensor> actual = run_schedule(
        run.program->schedule, *emulator.executor(*run.program, {run.kernels}), run.test->inputs);
    EXPECT_EQ(
        first_difference(reference::run(run.test->model, run.test->inputs), actual, run.test->tolerance), "")
        << run.test->name << ": " << run.tactic;
  }
}

}  // namespace
}  // namespace ferrule::testing
