#pragma once

#include <string>

#include "cuda/candidates.h"
#include "cuda/plan_builder.h"
#include "cuda/super/back_to_back.h"
#include "cuda/super/proposals.h"
#include "gpu/gpu_test.h"
#include "gpu/guarded_run.h"
#include "helpers/difference.h"
#include "schedule/bind.h"

namespace ferrule::testing {

/// A plan for a program of one segment, with this super kernel and otherwise each step's first choice.
inline runtime::Plan plan_with_group(const Program& program, const cuda::Target& target,
                                     cuda::KernelCompiler& compiler, const cuda::GroupChoice& group) {
  const Segment& segment = program.segments.at(0);
  cuda::PlanBuilder builder(program, target, compiler);
  std::vector<runtime::Launch> members = builder.link_group(0, group);
  for (int step = 0; step < std::ssize(segment.steps); ++step) {
    std::vector<runtime::Launch>& variants = builder.plan().segments[0].steps[step].variants;
    if (step >= group.first && step < group.end()) {
      variants = {members[step - group.first]};
      continue;
    }
    const cuda::CandidateList list = cuda::list_candidates({program, segment, segment.steps[step]}, target,
                                                           typical_values(program.schedule.symbols), 1);
    variants = {builder.link(0, step, list.ranked[0])};
  }
  return builder.finish();
}

struct GroupTest {
  const Program& program;
  const std::vector<Tensor>& inputs;
  const std::vector<Tensor>& expected;
  double tolerance = 0;
  std::string name = {};
  size_t limit = 8;
};

/// Runs each candidate of a form twice with guard bands, at the program's typical sizes. Back-to-back kernels
/// are asked for on every few steps, and the others on all steps. Returns how many ran.
inline int expect_groups_right(const GroupTest& test, SuperForm form, const cuda::Target& target,
                               int device) {
  const Segment& segment = test.program.segments.at(0);
  const int steps = static_cast<int>(segment.steps.size());
  const std::vector<int64_t> symbols = typical_values(test.program.schedule.symbols);
  cuda::KernelCompiler compiler(target, DiskCache(default_cache_folder()));
  int tested = 0;
  const bool takes_all = form != SuperForm::BackToBack;
  for (int count = takes_all ? steps : 2; count <= (takes_all ? steps : cuda::kMostBackToBack); ++count) {
    for (int first = 0; first + count <= steps; ++first) {
      std::vector<cuda::Candidate> candidates = cuda::group_candidates(
          {{test.program, segment, first, count}, target, symbols, test.limit, ScopeOptions{}}, form);
      std::erase_if(candidates, [&](const cuda::Candidate& candidate) { return candidate.form != form; });
      std::vector<const std::string*> sources;
      sources.reserve(candidates.size());
      for (const cuda::Candidate& candidate : candidates) sources.push_back(&candidate.source);
      compiler.compile(sources);
      for (const cuda::Candidate& candidate : candidates) {
        const auto executor = runtime::make_executor(
            runtime::load_plan(std::make_shared<runtime::Plan>(
                                   plan_with_group(test.program, target, compiler, {first, &candidate})),
                               device));
        for (int run = 0; run < 2; ++run) {
          EXPECT_EQ(
              first_difference(test.expected,
                               run_guarded(test.program.schedule, *executor, test.inputs, test.expected),
                               test.tolerance),
              "")
              << test.name << ": " << candidate.launch.tactic;
        }
        ++tested;
      }
    }
  }
  return tested;
}

}  // namespace ferrule::testing
