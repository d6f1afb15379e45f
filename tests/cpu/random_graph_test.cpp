// The passes and the CPU backend against the reference. FERRULE_RANDOM_SEEDS chooses more seeds, or others.
#include "helpers/random_graph.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "cpu/harness.h"
#include "helpers/difference.h"
#include "reference/interpreter.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

struct Variant {
  const char* name;
  passes::Options options;
  DType rounded_to = DType::F32;
};

std::vector<Variant> variants_for(uint64_t seed) {
  using passes::Precision;
  const bool tensor_cores = seed % 2 == 0;
  std::vector<Variant> variants{
      {"unoptimised", {.optimize = false}},
      {"optimised", {}},
      {"for tensor cores", {.precision = Precision::Tf32, .tensor_cores = true}},
      {"fp16",
       {.precision = Precision::Fp16, .tensor_cores = tensor_cores, .optimize = seed % 5 != 0},
       DType::F16}};
  if (seed % 4 == 0) {
    variants.push_back(
        {"bf16", {.precision = Precision::Bf16, .keep_fp32 = {1, 4}, .tensor_cores = true}, DType::BF16});
  }
  return variants;
}

/// Empty if the variant agrees on every set of inputs.
std::string first_fault(const RandomGraph& graph, const Variant& variant,
                        const std::vector<std::vector<Tensor>>& expected) {
  try {
    const CpuEngine engine(graph.model, variant.options);
    // One executor takes all the sets, so that nothing may stay behind from another size.
    const std::unique_ptr<Executor> executor = cpu::make_executor(engine.prepared, 1);
    const double tolerance = std::max(graph.tolerance, tolerance_for(variant.rounded_to));
    for (size_t set = 0; set < expected.size(); ++set) {
      const std::vector<Tensor> actual =
          run_schedule(engine.program->schedule, *executor, graph.input_sets[set]);
      const std::string difference = first_difference(expected[set], actual, tolerance);
      if (!difference.empty()) return difference + "\n" + to_string(*engine.program);
    }
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

TEST(RandomGraphs, AgreeWithTheReference) {
  for (const uint64_t seed : random_seeds(1000)) {
    SCOPED_TRACE("FERRULE_RANDOM_SEEDS=" + std::to_string(seed) + ":1");
    const RandomGraph graph = random_graph(seed);
    std::vector<std::vector<Tensor>> expected;
    ASSERT_NO_THROW(verify(graph.model));
    for (const std::vector<Tensor>& inputs : graph.input_sets) {
      ASSERT_NO_THROW(expected.push_back(reference::run(graph.model, inputs)));
    }
    for (const Variant& variant : variants_for(seed)) {
      const std::string fault = first_fault(graph, variant, expected);
      if (fault.empty()) continue;
      ADD_FAILURE() << variant.name << ": " << fault << "\n" << to_string(graph.model);
      break;
    }
  }
}

TEST(RandomGraphs, HoldEveryKindOfNode) {
  std::set<size_t> kinds;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const RandomGraph graph = random_graph(seed);
    for (const Node& node : graph.model.graph.nodes) kinds.insert(node.operation.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Operation>);
}

TEST(RandomGraphs, DependOnlyOnTheSeed) {
  EXPECT_EQ(to_string(random_graph(7).model), to_string(random_graph(7).model));
  EXPECT_NE(to_string(random_graph(7).model), to_string(random_graph(8).model));
}

}  // namespace
}  // namespace ferrule::testing
