// Super kernels with a small-window step or a map beside a product.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "cuda/candidates.h"
#include "cuda/chips.h"
#include "cuda/emulator.h"
#include "cuda/kernel_compiler.h"
#include "cuda/super/back_to_back.h"
#include "helpers/difference.h"
#include "helpers/window_cases.h"
#include "reference/interpreter.h"
#include "schedule/bind.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

struct WindowGroup {
  int first = 0;
  cuda::Candidate candidate;
};

/// All candidates for the case's own kind of group, or for groups of any kind.
std::vector<WindowGroup> window_groups(const WindowCase& test, const Program& program,
                                       const cuda::Target& target, bool any) {
  const Segment& segment = program.segments.at(0);
  std::vector<WindowGroup> groups;
  for (const int count : {2, 3}) {
    for (int first = 0; first + count <= std::ssize(segment.steps) && (any || count == test.steps); ++first) {
      for (cuda::Candidate& candidate :
           cuda::back_to_back_candidates({{program, segment, first, count},
                                          target,
                                          typical_values(program.schedule.symbols),
                                          4,
                                          ScopeOptions{}})) {
        if (any || candidate.kernel_name.find(test.kernel) != std::string::npos)
          groups.push_back({first, std::move(candidate)});
      }
    }
  }
  EXPECT_FALSE(groups.empty()) << test.name << "\n" << to_string(program);
  return groups;
}

TEST(WindowKernels, AgreeWithTheReferenceAsHostCode) {
  const bool all = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr;
  // On so small a chip, a block takes several patches in turn.
  const cuda::Target target{86, 2};
  const std::vector<WindowCase> cases = window_cases();
  struct Run {
    size_t test;
    std::vector<int> kernels;
    std::string tactic;
  };
  Emulator emulator;
  std::vector<Program> programs;
  std::vector<Run> runs;
  for (size_t test = 0; test < cases.size(); ++test) {
    const Program& program = programs.emplace_back(cases[test].lowered());
    const Segment& segment = program.segments.at(0);
    std::vector<WindowGroup> groups = window_groups(cases[test], program, target, all);
    if (!all && !groups.empty()) groups = {WindowGroup(groups[test % groups.size()])};
    std::vector<int> alone(segment.steps.size(), -1);
    for (const auto& [first, candidate] : groups) {
      std::vector<int> kernels(segment.steps.size(), emulator.add(candidate));
      for (int step = 0; step < std::ssize(kernels); ++step) {
        if (step >= first && step < first + std::ssize(candidate.members)) continue;
        if (alone[step] < 0) {
          alone[step] = emulator.add(cuda::list_candidates({program, segment, segment.steps[step]}, target,
                                                           typical_values(program.schedule.symbols), 1)
                                         .baseline);
        }
        kernels[step] = alone[step];
      }
      runs.push_back({test, kernels, candidate.launch.tactic});
    }
  }
  emulator.compile();
  for (const auto& [number, kernels, tactic] : runs) {
    const WindowCase& test = cases[number];
    const std::vector<Tensor> actual =
        run_schedule(programs[number].schedule, *emulator.executor(programs[number], {kernels}), test.inputs);
    EXPECT_EQ(first_difference(reference::run(test.model, test.inputs), actual, test.tolerance), "")
        << test.name << ": " << tactic;
  }
}

TEST(WindowKernels, CompileWithoutSpills) {
  const std::vector<WindowCase> cases = window_cases();
  for (const auto& [name, architecture] :
       {std::pair{"stem", 90}, {"dilated_bytes", 90}, {"expansion", 80}, {"separable", 120}}) {
    const WindowCase& test = *std::ranges::find(cases, name, &WindowCase::name);
    const cuda::Target target = cuda::target_for(architecture);
    const cuda::Candidate candidate = window_groups(test, test.lowered(), target, false).at(0).candidate;
    EXPECT_LE(candidate.launch.shared_bytes, cuda::chip_of(architecture).shared_bytes_per_block()) << name;
    EXPECT_EQ(std::ssize(candidate.on_chip), test.steps - 1) << name;
    cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
    compiler.compile(std::vector{&candidate.source});
    EXPECT_EQ(compiler.get(candidate.source).flaw, "") << name << ": " << candidate.launch.tactic;
  }
}

}  // namespace
}  // namespace ferrule::testing
