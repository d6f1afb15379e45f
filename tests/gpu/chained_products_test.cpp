// Chained products against the CPU backend, with NaN in the outputs and guard bands around them.
#include "cuda/super/chained_products.h"

#include <set>

#include "cpu/backend.h"
#include "gpu/super_kernel_test.h"
#include "helpers/chained_cases.h"
#include "helpers/fused_cases.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"

namespace ferrule::testing {
namespace {

struct ChainedTrial {
  MatrixCase test;
  Program program;
  /// With their first steps.
  std::vector<std::pair<int, cuda::Candidate>> candidates = {};
};

/// For all steps, the best candidate of each height, with and without a split, and with and without a halo.
/// For a step less, the best one.
ChainedTrial chained_trial(const MatrixCase& test, const cuda::Target& target) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  ChainedTrial trial{test, passes::lower(test.model, {.tensor_cores = true})};
  const Segment& segment = trial.program.segments.at(0);
  const int steps = static_cast<int>(segment.steps.size());
  for (int count = all ? 2 : std::max(steps - 1, 2); count <= steps; ++count) {
    for (int first = 0; first + count <= steps; ++first) {
      std::set<std::string> seen;
      for (cuda::Candidate& candidate :
           cuda::chained_product_candidates({{trial.program, segment, first, count},
                                             target,
                                             {},
                                             count == steps ? 1000U : 1U,
                                             ScopeOptions{}})) {
        const runtime::Launch& launch = candidate.launch;
        const size_t known = seen.size();
        seen.insert({std::to_string(launch.threads), launch.cluster > 1 ? "split" : "whole",
                     launch.tactic.find("halo") != std::string::npos ? "halo" : "taps"});
        if (seen.size() > known || all) trial.candidates.emplace_back(first, std::move(candidate));
      }
    }
  }
  return trial;
}

using ChainedProductsTest = GpuTest;

TEST_F(ChainedProductsTest, EachKindOfTacticIsRightOnRaggedShapes) {
  if (device.architecture != 90) GTEST_SKIP() << "only Hopper chains products";
  const cuda::Target target = cuda::target_for(device.architecture, device);
  cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
  std::vector<ChainedTrial> trials;
  for (const MatrixCase& test : chained_cases()) trials.push_back(chained_trial(test, target));
  std::vector<const std::string*> sources;
  for (const ChainedTrial& trial : trials) {
    for (const auto& entry : trial.candidates) sources.push_back(&entry.second.source);
  }
  compiler.compile(sources);

  for (const ChainedTrial& trial : trials) {
    const auto plain = std::make_shared<const Program>(passes::lower(trial.test.model, {.optimize = false}));
    const std::vector<Tensor> expected =
        run_schedule(plain->schedule, *cpu::make_executor(cpu::prepare(plain)), trial.test.inputs);
    EXPECT_FALSE(trial.candidates.empty()) << trial.test.name;
    std::vector<Tensor> verified;
    for (const auto& [first, candidate] : trial.candidates) {
      SCOPED_TRACE(trial.test.name + ": " + candidate.kernel_name + ", " + candidate.launch.tactic);
      const std::vector<Tensor> actual =
          run_guarded(trial.program.schedule,
                      *executor_for(plan_with_group(trial.program, target, compiler, {first, &candidate})),
                      trial.test.inputs, expected);
      // Most tactics sum in the same order, and comparing bytes is quick.
      if (std::ranges::equal(actual, verified, [](const Tensor& a, const Tensor& b) {
            return a.bytes().view() == b.bytes().view();
          }))
        continue;
      const std::string difference = first_difference(expected, actual, trial.test.tolerance);
      EXPECT_EQ(difference, "");
      if (difference.empty()) verified = actual;
    }
  }
}

TEST_F(ChainedProductsTest, TakeFoldedNormsAtBothEnds) {
  if (device.architecture != 90) GTEST_SKIP() << "only Hopper chains products";
  const FusedCase test = mlp_between_norms();
  const Program program = lower_for_gpu(test);
  ASSERT_EQ(kinds_of(program.segments.at(0)), test.kinds);
  const cuda::Target target = cuda::target_for(device.architecture, device);
  cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
  const std::vector<Tensor> expected = reference::run(test.model, test.inputs);
  std::set<bool> seen;
  for (const cuda::Candidate& candidate :
       cuda::chained_product_candidates({{program, program.segments[0], 1, 2},
                                         target,
                                         typical_values(test.model.symbols),
                                         1000,
                                         ScopeOptions{}})) {
    if (!seen.insert(candidate.launch.cluster > 1).second) continue;
    const std::vector<Tensor> actual = run_guarded(
        program.schedule, *executor_for(plan_with_group(program, target, compiler, {1, &candidate})),
        test.inputs, expected);
    EXPECT_EQ(first_difference(expected, actual, test.tolerance), "") << candidate.launch.tactic;
  }
  EXPECT_FALSE(seen.empty());
}

}  // namespace
}  // namespace ferrule::testing
