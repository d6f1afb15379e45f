// Shortcuts and siblings in one launch, against the CPU backend.
#include <set>

#include "cpu/backend.h"
#include "cuda/super/back_to_back.h"
#include "gpu/super_kernel_test.h"
#include "helpers/joined_cases.h"
#include "passes/pipeline.h"

namespace ferrule::testing {
namespace {

struct JoinedTrial {
  JoinedCase test;
  Program program;
  int first = 0;
  std::vector<cuda::Candidate> candidates = {};
};

/// The best candidate for each way of splitting, staging and taking turns.
JoinedTrial joined_trial(const JoinedCase& test, const cuda::Target& target) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  JoinedTrial trial{test, lower_for_hopper(test)};
  const Segment& segment = trial.program.segments.at(0);
  trial.first = static_cast<int>(segment.steps.size()) - test.members;
  std::set<std::string> seen;
  for (cuda::Candidate& candidate : cuda::back_to_back_candidates(
           {{trial.program, segment, trial.first, test.members}, target, {}, 1000})) {
    std::string kind;
    for (const char* feature : {"split", "staged", "multicast", "ping-pong"})
      kind += candidate.launch.tactic.find(feature) != std::string::npos ? feature : "";
    if (seen.insert(kind).second || all) trial.candidates.push_back(std::move(candidate));
  }
  return trial;
}

using JoinedProductsTest = GpuTest;

TEST_F(JoinedProductsTest, EachKindOfTacticIsRightOnRaggedShapes) {
  if (device.architecture != 90) GTEST_SKIP() << "only Hopper joins products";
  const cuda::Target target = cuda::target_for(device.architecture, device);
  cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
  std::vector<JoinedTrial> trials;
  for (const JoinedCase& test : joined_cases()) trials.push_back(joined_trial(test, target));
  std::vector<const std::string*> sources;
  for (const JoinedTrial& trial : trials) {
    for (const cuda::Candidate& candidate : trial.candidates) sources.push_back(&candidate.source);
  }
  compiler.compile(sources);

  for (const JoinedTrial& trial : trials) {
    const auto plain = std::make_shared<const Program>(passes::lower(trial.test.model, {.optimize = false}));
    const std::vector<Tensor> expected =
        run_schedule(plain->schedule, *cpu::make_executor(cpu::prepare(plain)), trial.test.inputs);
    EXPECT_EQ(trial.candidates.empty(), trial.test.joined_by.empty()) << trial.test.name;
    std::vector<Tensor> verified;
    for (const cuda::Candidate& candidate : trial.candidates) {
      SCOPED_TRACE(trial.test.name + ": " + candidate.launch.tactic);
      const std::vector<Tensor> actual = run_guarded(
          trial.program.schedule,
          *executor_for(plan_with_group(trial.program, target, compiler, {trial.first, &candidate})),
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

}  // namespace
}  // namespace ferrule::testing
