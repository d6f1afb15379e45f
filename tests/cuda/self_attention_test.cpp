#include <gtest/gtest.h>

#include <algorithm>

#include "cuda/kernel_compiler.h"
#include "cuda/super/back_to_back.h"
#include "expr/traverse.h"
#include "helpers/fused_cases.h"
#include "schedule/bind.h"

namespace ferrule::testing {
namespace {

constexpr cuda::Target kSmallHopper = {90, 2};

FusedCase self_attention_case(const std::string& name) {
  const std::vector<FusedCase> cases = self_attention_cases();
  return *std::ranges::find(cases, name, &FusedCase::name);
}

std::vector<cuda::Candidate> joined_candidates(const FusedCase& test,
                                               const cuda::Target& target = kSmallHopper) {
  const Program program = lower_for_gpu(test, target.architecture);
  const Segment& segment = program.segments.at(0);
  const auto attention = std::ranges::find_if(
      segment.steps, [](const Step& step) { return step.as<AttentionAnchor>() != nullptr; });
  const int first = static_cast<int>(attention - segment.steps.begin()) - 1;
  return cuda::back_to_back_candidates(
      {{program, segment, first, 2}, target, typical_values(test.model.symbols), 8, ScopeOptions{}});
}

TEST(SelfAttention, TakesEachCaseAndKeepsItsOperandsOnTheChip) {
  for (const FusedCase& test : self_attention_cases()) {
    EXPECT_EQ(kinds_of(lower_for_gpu(test).segments.at(0)), test.kinds) << test.name;
    const std::vector<cuda::Candidate> candidates = joined_candidates(test);
    EXPECT_FALSE(candidates.empty()) << test.name;
    for (const cuda::Candidate& candidate : candidates) {
      EXPECT_TRUE(candidate.kernel_name.starts_with("ferrule_self_attention")) << candidate.kernel_name;
      EXPECT_FALSE(candidate.on_chip.empty()) << test.name;
      EXPECT_LE(candidate.launch.shared_bytes, 227 << 10) << test.name << ": " << candidate.launch.tactic;
    }
  }
}

TEST(SelfAttention, CompilesWithoutSpillsOrSerialisedWgmma) {
  cuda::KernelCompiler compiler(kSmallHopper, DiskCache(default_cache_folder()));
  for (const char* name : {"padded_layer", "long_fully_masked"})
    EXPECT_EQ(compiler.get(joined_candidates(self_attention_case(name)).at(0).source).flaw, "") << name;
}

TEST(SelfAttention, LeavesLongerSequencesToTheSeparateLaunches) {
  const Expr when = joined_candidates(self_attention_case("padded_layer")).at(0).launch.when;
  for (const int64_t tokens : {0, 1, 128, 129})
    EXPECT_EQ(evaluate(when, std::vector<int64_t>{7, tokens}), tokens == 1 || tokens == 128) << tokens;
}

TEST(SelfAttention, DeclinesWhatItCannotRun) {
  FusedCase test = self_attention_case("wide_values");
  EXPECT_TRUE(joined_candidates(test, {86, 2}).empty());
  test.model.symbols.at(1).typical = 193;
  EXPECT_TRUE(joined_candidates(test).empty());
}

}  // namespace
}  // namespace ferrule::testing
