#include "helpers/random_graph.h"

#include "gpu/gpu_test.h"
#include "helpers/difference.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/run.h"
#include "support/parallel.h"

namespace ferrule::testing {
namespace {

using RandomGraphTest = TargetTest;
INSTANTIATE_TEST_SUITE_P(Gpu, RandomGraphTest, ::testing::Values(0, 86), name_of_target);

TEST_P(RandomGraphTest, RandomGraphsAgreeWithTheReference) {
  const std::vector<uint64_t> seeds = random_seeds(120);
  parallel_for(std::ssize(seeds), [&](int64_t i) {
    SCOPED_TRACE("FERRULE_RANDOM_SEEDS=" + std::to_string(seeds[i]) + ":1");
    const RandomGraph graph = random_graph(seeds[i]);
    const bool half = seeds[i] % 2 == 1;
    const Program program =
        passes::lower(graph.model, {.precision = half ? passes::Precision::Fp16 : passes::Precision::Fp32,
                                    .tensor_cores = cuda::has_matrix_kernel(target.architecture),
                                    .for_gpu = true});
    const auto executor = executor_for(cuda::make_plan(program, options(0)));
    ScheduleRunner runner(program.schedule, *executor);
    for (const std::vector<Tensor>& inputs : graph.input_sets) {
      const std::vector<Tensor> expected = reference::run(graph.model, inputs);
      // The first run launches each kernel, and the second replays a graph.
      for (int run = 0; run < 2; ++run) {
        EXPECT_EQ(first_difference(expected, runner.run(inputs),
                                   std::max(graph.tolerance, tolerance_for(half ? DType::F16 : DType::F32))),
                  "");
      }
    }
  });
}

}  // namespace
}  // namespace ferrule::testing
