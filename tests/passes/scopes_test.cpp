// Random scopes over random graphs. The CPU ignores scopes, but runs the steps in the order that they cause.
#include <gtest/gtest.h>

#include <random>

#include "cpu/backend.h"
#include "helpers/difference.h"
#include "helpers/random_graph.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

passes::ScopeMap scattered_scopes(const Model& model, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int> scope_of_origin(model.origins.size());
  const int kinds = 2 + static_cast<int>(random() % 3);
  for (int& scope : scope_of_origin) scope = static_cast<int>(random() % kinds) - 1;
  return {model, {{"a"}, {"b"}, {"c"}}, scope_of_origin};
}

/// Gives how many pieces follow an earlier one of their scope.
int expect_steps_in_their_scopes(const Program& program, const passes::ScopeMap& map) {
  int splits = 0;
  std::set<std::string> begun;
  for (const Segment& segment : program.segments) {
    std::vector<std::string> names(segment.steps.size());
    int end = 0;
    for (const Scope& scope : segment.scopes) {
      EXPECT_GE(scope.first_step, end);
      end = scope.first_step + scope.steps;
      for (int step = scope.first_step; step < end; ++step) names.at(step) = scope.name;
      EXPECT_EQ(begun.insert(scope.name).second, scope.split_reason.empty());
      splits += scope.split_reason.empty() ? 0 : 1;
    }
    for (size_t step = 0; step < names.size(); ++step) {
      const StepInfo& info = segment.steps[step].info;
      if (info.onnx_nodes.empty()) continue;
      const int scope = map.scope_of(info);
      EXPECT_EQ(names[step], scope == passes::kNoScope ? "" : map.scopes()[scope].name);
    }
  }
  return splits;
}

TEST(Scopes, GatheringThemKeepsTheResultsOfRandomGraphs) {
  int splits = 0;
  for (const uint64_t seed : random_seeds(200)) {
    SCOPED_TRACE("FERRULE_RANDOM_SEEDS=" + std::to_string(seed) + ":1");
    const RandomGraph graph = random_graph(seed, {.most_operations = 24, .most_elements = 500});
    passes::Options options;
    options.scopes = scattered_scopes(graph.model, seed);
    const auto program = std::make_shared<const Program>(passes::lower(graph.model, options));
    splits += expect_steps_in_their_scopes(*program, options.scopes);
    const std::vector<Tensor>& inputs = graph.input_sets[0];
    const std::vector<Tensor> outputs =
        run_schedule(program->schedule, *cpu::make_executor(cpu::prepare(program), 1), inputs);
    ASSERT_EQ(first_difference(reference::run(graph.model, inputs), outputs, graph.tolerance), "")
        << to_string(*program);
  }
  EXPECT_GT(splits, 0);
}

}  // namespace
}  // namespace ferrule::testing
