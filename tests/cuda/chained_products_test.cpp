#include "cuda/super/chained_products.h"

#include <gmock/gmock.h>

#include "cuda/kernel_compiler.h"
#include "cuda/super/proposals.h"
#include "helpers/chained_cases.h"
#include "helpers/fused_cases.h"
#include "passes/pipeline.h"
#include "schedule/bind.h"

namespace ferrule::testing {
namespace {

cuda::GroupView all_steps_of(const Program& program) {
  return {program, program.segments.at(0), 0, static_cast<int>(program.segments[0].steps.size())};
}

std::vector<cuda::Candidate> chained_candidates_of(const MatrixCase& test, const cuda::Target& target = {}) {
  const Program program = passes::lower(test.model, {.tensor_cores = true});
  return cuda::chained_product_candidates({all_steps_of(program), target, {}, 1, ScopeOptions{}});
}

TEST(ChainedProducts, TakeAMarkedScopeAndCompileWithoutASpill) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  const cuda::Target hopper;
  cuda::KernelCompiler compiler(hopper, DiskCache(default_cache_folder()));
  for (const MatrixCase& test : chained_cases()) {
    SCOPED_TRACE(test.name);
    const Program program = passes::lower(test.model, {.tensor_cores = true});
    const std::vector<cuda::Candidate> candidates = cuda::group_candidates(
        {all_steps_of(program), hopper, {}, all ? 1000U : 1U, ScopeOptions{}}, SuperForm::BackToBack);
    ASSERT_FALSE(candidates.empty());
    for (const cuda::Candidate& candidate : candidates) {
      EXPECT_THAT(candidate.launch.tactic, ::testing::StartsWith("chained wgmma"));
      EXPECT_EQ(candidate.text.parameters.size(), candidate.launch.arguments.size());
      EXPECT_EQ(compiler.get(candidate.source).flaw, "") << candidate.launch.tactic;
    }
  }
}

TEST(ChainedProducts, KeepAResultOnTheChipUnlessItIsNeededOutside) {
  ChainedLayer inner{.columns = 320};
  EXPECT_EQ(chained_candidates_of(chained_case("", DType::F16, {70, 64}, {inner, {64}})).at(0).on_chip.size(),
            2);
  inner.is_output = true;
  EXPECT_EQ(chained_candidates_of(chained_case("", DType::F16, {70, 64}, {inner, {64}})).at(0).on_chip.size(),
            0);
}

TEST(ChainedProducts, TakeAFoldedNormAtEitherEndButNotBetween) {
  const FusedCase test = mlp_between_norms();
  const Program program = lower_for_gpu(test);
  ASSERT_EQ(kinds_of(program.segments.at(0)), test.kinds);
  const cuda::Target hopper;
  const auto pair_from = [&](int first) {
    return cuda::chained_product_candidates({{program, program.segments[0], first, 2},
                                             hopper,
                                             typical_values(test.model.symbols),
                                             1,
                                             ScopeOptions{}});
  };
  EXPECT_TRUE(pair_from(0).empty());
  EXPECT_EQ(
      cuda::KernelCompiler(hopper, DiskCache(default_cache_folder())).get(pair_from(1).at(0).source).flaw,
      "");
  EXPECT_TRUE(pair_from(2).empty());
}

TEST(ChainedProducts, DeclineWhatDoesNotFitTheKernel) {
  const auto declines = [](const Dims& input, const std::vector<ChainedLayer>& layers) {
    return chained_candidates_of(chained_case("", DType::F16, input, layers)).empty();
  };
  EXPECT_FALSE(declines({1, 8, 8, 32}, {{32}, {32}}));
  EXPECT_TRUE(declines({1, 8, 8, 32}, {{32}, {.columns = 32, .filter = 3}})) << "it needs other rows";
  EXPECT_TRUE(declines({1, 8, 8, 32}, {{32}, {.columns = 32, .stride = 2}})) << "it skips rows";
  EXPECT_TRUE(declines({70, 32}, {{320}, {320}})) << "neither row fits in registers";
  EXPECT_TRUE(chained_candidates_of(chained_cases().front(), {.architecture = 86}).empty());
}

}  // namespace
}  // namespace ferrule::testing
