// A tuned network gives the same bits whenever it runs, and whatever runs beside it.
#include <future>

#include "cpu/backend.h"
#include "gpu/gpu_test.h"
#include "helpers/difference.h"
#include "helpers/residual_network.h"
#include "passes/pipeline.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

class DeterminismTest : public TargetTest {
 protected:
  struct Sample {
    std::vector<Tensor> inputs;
    Tensor output;
  };

  /// Tunes the network, and takes its first outputs, which must be right, as the bits to repeat.
  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped()) return;
    ResidualNetwork network;
    program = passes::lower(network.model(), {.precision = passes::Precision::Fp16,
                                              .tensor_cores = cuda::has_matrix_kernel(target.architecture),
                                              .for_gpu = true});
    plan = runtime::load_plan(std::make_shared<runtime::Plan>(cuda::make_plan(program, options(3))),
                              device.ordinal);
    const auto plain = std::make_shared<const Program>(passes::lower(network.model(), {.optimize = false}));
    const auto on_cpu = cpu::make_executor(cpu::prepare(plain));
    for (int i = 0; i < 3; ++i) {
      const std::vector<Tensor> inputs = network.new_inputs();
      const std::vector<Tensor> outputs =
          run_schedule(program.schedule, *runtime::make_executor(plan), inputs);
      ASSERT_EQ(first_difference(run_schedule(plain->schedule, *on_cpu, inputs), outputs, 5e-3), "");
      samples.push_back({inputs, outputs[0]});
    }
    ASSERT_NE(first_difference({samples[0].output}, {samples[1].output}, 5e-2), "");
  }

  /// Counts the runs of a new context that give other bits. The inputs take turns, so that a kernel that
  /// reads too early finds the wrong values.
  int count_deviations(int runs, size_t first_sample) const {
    const auto executor = runtime::make_executor(plan);
    ScheduleRunner runner(program.schedule, *executor);
    int deviations = 0;
    for (int run = 0; run < runs; ++run) {
      const Sample& sample = samples[(first_sample + run) % samples.size()];
      if (runner.run(sample.inputs)[0].bytes().view() != sample.output.bytes().view()) ++deviations;
    }
    return deviations;
  }

  Program program;
  std::shared_ptr<const runtime::LoadedPlan> plan;
  std::vector<Sample> samples;
};

INSTANTIATE_TEST_SUITE_P(Gpu, DeterminismTest, ::testing::Values(0, 86), name_of_target);

TEST_P(DeterminismTest, AThousandRunsGiveIdenticalBits) { EXPECT_EQ(count_deviations(1000, 0), 0); }

TEST_P(DeterminismTest, ThreeContextsAtOnceGiveTheBitsOfOne) {
  std::vector<std::future<int>> contexts;
  for (size_t i = 0; i < 3; ++i)
    contexts.push_back(std::async(std::launch::async, [this, i] { return count_deviations(1000, i); }));
  for (std::future<int>& deviations : contexts) EXPECT_EQ(deviations.get(), 0);
}

}  // namespace
}  // namespace ferrule::testing
