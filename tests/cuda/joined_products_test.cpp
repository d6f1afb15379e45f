#include <gmock/gmock.h>

#include "cuda/backend.h"
#include "cuda/kernel_compiler.h"
#include "cuda/super/back_to_back.h"
#include "helpers/joined_cases.h"

namespace ferrule::testing {
namespace {

std::vector<cuda::Candidate> candidates_at_the_end(const JoinedCase& test, const cuda::Target& target,
                                                   size_t limit) {
  const Program program = lower_for_hopper(test);
  const Segment& segment = program.segments.at(0);
  const int first = static_cast<int>(segment.steps.size()) - test.members;
  return cuda::back_to_back_candidates({{program, segment, first, test.members}, target, {}, limit});
}

TEST(JoinedProducts, EachPairTakesItsFormOnHopperAndCompilesWithoutASpill) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  const cuda::Target hopper;
  cuda::KernelCompiler compiler(hopper, DiskCache(default_cache_folder()));
  for (const JoinedCase& test : joined_cases()) {
    SCOPED_TRACE(test.name);
    const std::vector<cuda::Candidate> candidates = candidates_at_the_end(test, hopper, all ? 1000 : 1);
    EXPECT_EQ(candidates.empty(), test.joined_by.empty());
    for (const cuda::Candidate& candidate : candidates) {
      EXPECT_THAT(candidate.launch.tactic, ::testing::HasSubstr(test.joined_by));
      EXPECT_EQ(candidate.text.parameters.size(), candidate.launch.arguments.size());
      EXPECT_EQ(compiler.get(candidate.source).flaw, "") << candidate.launch.tactic;
    }
  }
}

TEST(JoinedProducts, AMarkedScopeTakesThem) {
  for (const JoinedCase& test : joined_cases()) {
    if (test.name != "added_products" && test.name != "deep_siblings") continue;
    Program program = lower_for_hopper(test);
    Segment& segment = program.segments.at(0);
    const int first = static_cast<int>(segment.steps.size()) - test.members;
    segment.scopes = {{"joined", {}, first, test.members}};
    const runtime::Plan plan = cuda::make_plan(program, {90, std::nullopt, 0, default_cache_folder()});
    const runtime::Launch& launch = plan.segments[0].steps[first].variants.at(0);
    EXPECT_EQ(launch.super_kernel.members, test.members);
    EXPECT_THAT(launch.tactic, ::testing::HasSubstr(test.joined_by));
  }
}

}  // namespace
}  // namespace ferrule::testing
