// Each tactic of the matrix kernel against the CPU backend, with NaN in the outputs and guard bands around
// them.
#include <algorithm>
#include <cstring>

#include "cpu/backend.h"
#include "cuda/candidates.h"
#include "cuda/plan_builder.h"
#include "gpu/gpu_test.h"
#include "gpu/guarded_run.h"
#include "helpers/difference.h"
#include "helpers/matrix_cases.h"
#include "passes/pipeline.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

constexpr size_t kSampledTactics = 8;

struct Trial {
  MatrixCase test;
  Program program;
  /// By step. The last is the matrix step.
  std::vector<std::vector<cuda::Candidate>> candidates;
};

Trial trial_of(const MatrixCase& test, const cuda::Target& target) {
  Trial trial{test, passes::lower(test.model, {.tensor_cores = true}), {}};
  const Segment& segment = trial.program.segments.at(0);
  for (const Step& step : segment.steps) {
    std::vector<cuda::Candidate> all =
        cuda::list_candidates({trial.program, segment, step}, target, {}, 1000).ranked;
    if (all[0].launch.tensor_cores)
      std::erase_if(all, [](const cuda::Candidate& other) { return !other.launch.tensor_cores; });
    const size_t stride = test.tries_every_tactic ? 1 : all.size() / kSampledTactics + 1;
    std::vector<cuda::Candidate>& chosen = trial.candidates.emplace_back();
    for (size_t i = 0; i < all.size(); i += stride) chosen.push_back(all[i]);
  }
  return trial;
}

using MatrixTest = TargetTest;
INSTANTIATE_TEST_SUITE_P(Gpu, MatrixTest, ::testing::Values(0, 86), name_of_target);

TEST_P(MatrixTest, EveryMatrixTacticIsRightOnRaggedShapes) {
  if (!cuda::has_matrix_kernel(target.architecture)) GTEST_SKIP() << "this GPU has no matrix kernel";
  cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
  std::vector<Trial> trials;
  for (const MatrixCase& test : matrix_cases()) trials.push_back(trial_of(test, target));
  std::vector<const std::string*> sources;
  for (const Trial& trial : trials) {
    for (const cuda::Candidate& candidate : trial.candidates.back()) sources.push_back(&candidate.source);
  }
  compiler.compile(sources);

  for (const Trial& trial : trials) {
    const auto plain = std::make_shared<const Program>(passes::lower(trial.test.model, {.optimize = false}));
    const std::vector<Tensor> expected =
        run_schedule(plain->schedule, *cpu::make_executor(cpu::prepare(plain)), trial.test.inputs);
    cuda::Selection selection;
    for (const auto& candidates : trial.candidates) selection.candidates.push_back(candidates.data());
    std::vector<Tensor> verified;
    int failures = 0;
    for (const cuda::Candidate& candidate : trial.candidates.back()) {
      SCOPED_TRACE(trial.test.name + ": " + candidate.launch.tactic);
      ASSERT_TRUE(candidate.launch.tensor_cores) << candidate.launch.fallback_reason;
      selection.candidates.back() = &candidate;
      selection.reverses = !selection.reverses;
      cuda::PlanBuilder builder(trial.program, target, compiler);
      const std::vector<runtime::Launch> launches = builder.link(0, selection);
      for (size_t step = 0; step < launches.size(); ++step)
        builder.plan().segments[0].steps[step].variants = {launches[step]};
      const std::vector<Tensor> actual =
          run_guarded(trial.program.schedule, *executor_for(builder.finish()), trial.test.inputs, expected);
      // Most tactics sum in the same order, and comparing bytes is quick.
      if (std::ranges::equal(actual, verified, [](const Tensor& a, const Tensor& b) {
            return a.bytes().view() == b.bytes().view();
          }))
        continue;
      const std::string difference = first_difference(expected, actual, trial.test.tolerance);
      EXPECT_EQ(difference, "");
      if (difference.empty()) verified = actual;
      if (!difference.empty() && ++failures == 4) break;
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
