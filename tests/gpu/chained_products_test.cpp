// Chained products against the CPU backend, with NaN in the outputs and guard bands around them.
#include "cuda/super/chained_products.h"

#include <set>

#include "cpu/backend.h"
#include "gpu/super_kernel_test.h"
#include "helpers/chained_cases.h"
#include "helpers/fused_cases.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "support/parallel.h"

namespace ferrule::testing {
namespace {

/// The best candidate of each height, with and without a split, and with and without a halo.
std::vector<cuda::Candidate> one_chain_of_each_kind(const cuda::GroupRequest& request) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  std::vector<cuda::Candidate> chosen;
  std::set<std::string> seen;
  for (cuda::Candidate& candidate : cuda::chained_product_candidates(request)) {
    const runtime::Launch& launch = candidate.launch;
    const size_t known = seen.size();
    seen.insert({std::to_string(launch.threads), launch.cluster > 1 ? "split" : "whole",
                 launch.tactic.find("halo") != std::string::npos ? "halo" : "taps"});
    if (seen.size() > known || all) chosen.push_back(std::move(candidate));
  }
  return chosen;
}

class ChainedProductsTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && device.architecture != 90) GTEST_SKIP() << "only Hopper chains products";
  }

  void expect_right(const GroupTest& test, int first, int count) const {
    const Program& program = test.program;
    const cuda::Target target = cuda::target_for(device.architecture, device);
    cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
    const std::vector<cuda::Candidate> candidates =
        one_chain_of_each_kind({{program, program.segments.at(0), first, count},
                                target,
                                typical_values(program.schedule.symbols),
                                test.limit,
                                ScopeOptions{}});
    EXPECT_FALSE(candidates.empty()) << test.name;
    for (const cuda::Candidate& candidate : candidates) {
      const std::vector<Tensor> actual = run_guarded(
          program.schedule, *executor_for(plan_with_group(program, target, compiler, {first, &candidate})),
          test.inputs, test.expected);
      EXPECT_EQ(first_difference(test.expected, actual, test.tolerance), "")
          << test.name << ": " << candidate.kernel_name << ", " << candidate.launch.tactic;
    }
  }
};

TEST_F(ChainedProductsTest, EachKindOfTacticIsRightOnRaggedShapes) {
  const std::vector<MatrixCase> cases = chained_cases();
  parallel_for(std::ssize(cases), [&](int64_t number) {
    const MatrixCase& test = cases[number];
    const auto plain = std::make_shared<const Program>(passes::lower(test.model, {.optimize = false}));
    const std::vector<Tensor> expected =
        run_schedule(plain->schedule, *cpu::make_executor(cpu::prepare(plain)), test.inputs);
    const Program program = passes::lower(test.model, {.tensor_cores = true});
    const int steps = static_cast<int>(program.segments.at(0).steps.size());
    expect_right({program, test.inputs, expected, test.tolerance, test.name, 1000}, 0, steps);
    // A shortcut also goes without a tail, and without a head.
    for (int first = 0; first < 2 && steps == 4; ++first)
      expect_right({program, test.inputs, expected, test.tolerance, test.name, 1}, first, 3);
  });
}

TEST_F(ChainedProductsTest, TakeFoldedNormsAtBothEnds) {
  const FusedCase test = mlp_between_norms();
  const Program program = lower_for_gpu(test);
  ASSERT_EQ(kinds_of(program.segments.at(0)), test.kinds);
  expect_right(
      {program, test.inputs, reference::run(test.model, test.inputs), test.tolerance, test.name, 1000}, 1, 2);
}

}  // namespace
}  // namespace ferrule::testing
