// A tuned network gives the same bits whenever it runs, and whatever runs beside it.
#include <cmath>
#include <future>
#include <random>

#include "cpu/backend.h"
#include "gpu/gpu_test.h"
#include "helpers/difference.h"
#include "passes/pipeline.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

/// From wide and shallow layers to narrow and deep ones, so that the tuner picks unlike tactics.
class ResidualNetwork {
 public:
  ResidualNetwork() {
    model_.origins = {{"node", "Test"}};
    model_.output_names = {"output"};
    graph().inputs = {graph().add_value({"input", DType::F32, to_shape(image_)})};
    Layer x = layer({graph().inputs[0], 3, image_[2]}, 64, 7, 2);
    x = bottleneck(bottleneck(x));
    x = bottleneck(layer(x, 256, 3, 4));
    x = layer(x, 512, 3, 2);
    graph().outputs = {layer(layer(x, 512, 3), 512, 3, 1, &x).value};
  }

  const Model& model() const { return model_; }
  std::vector<Tensor> new_inputs() { return {noise(image_, 1)}; }

 private:
  struct Layer {
    ValueId value = 0;
    int64_t channels = 0;
    int64_t size = 0;
  };

  Graph& graph() { return model_.graph; }

  Tensor noise(const Dims& dims, double scale) {
    Tensor tensor(DType::F32, dims);
    std::uniform_real_distribution<double> uniform(-scale, scale);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, {.f = static_cast<float>(uniform(random_))});
    return tensor;
  }

  /// A convolution, the shortcut if there is one, and a ReLU.
  Layer layer(const Layer& x, int64_t channels, int64_t window, int64_t stride = 1,
              const Layer* shortcut = nullptr) {
    const int64_t size = x.size / stride;
    const Value result = {"", DType::F32, to_shape(Dims{1, channels, size, size})};
    const double scale = std::sqrt(6.0 / static_cast<double>(x.channels * window * window));
    const ValueId weights = graph().add_constant(noise({channels, x.channels, window, window}, scale));
    const Conv conv{{stride, stride}, {1, 1}, to_shape(Dims{window / 2, window / 2})};
    std::vector<ValueId> terms = {graph().add_node(conv, {x.value, weights}, result, {0})};
    Expr sum = load(0, DType::F32, indices_over(result.shape));
    if (shortcut != nullptr) {
      terms.push_back(shortcut->value);
      sum = sum + load(1, DType::F32, indices_over(result.shape));
    }
    return {graph().add_node(Map{maximum(sum, 0)}, terms, result, {0}), channels, size};
  }

  Layer bottleneck(const Layer& x) { return layer(layer(layer(x, 64, 1), 64, 3), x.channels, 1, 1, &x); }

  const Dims image_ = {1, 3, 112, 112};
  std::mt19937 random_{1};
  Model model_;
};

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
