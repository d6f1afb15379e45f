// On a machine with one GPU, twin/driver.cpp provides the second.
#include <gmock/gmock.h>

#include <future>
#include <optional>
#include <span>

#include "driver/devices.h"
#include "driver/handles.h"
#include "ferrule/engine.h"
#include "helpers/error_of.h"
#include "helpers/temporary_folder.h"
#include "onnx/models.h"

namespace ferrule {
namespace {

constexpr int kWidth = 256;

/// y = x * transpose(x) * x + [0, 1, 2 ...].
std::string sums_model() {
  Dims counting(kWidth);
  for (int i = 0; i < kWidth; ++i) counting[i] = i;
  onnx::testing::GraphWriter graph;
  graph.input("x", {"N", std::to_string(kWidth)}).list("counting", counting);
  graph.node("Transpose", {"x"}, "t").node("MatMul", {"t", "x"}, "gram").node("MatMul", {"x", "gram"}, "p");
  graph.node("Cast", {"counting"}, "bias", {onnx::testing::int_attribute("to", 1)});
  return std::string(graph.node("Add", {"p", "bias"}, "y").source().model.view());
}

/// For an x that is all `value`. Every step is exact in TF32.
std::vector<float> wanted_sums(int rows, float value) {
  std::vector<float> y;
  for (int i = 0; i < rows * kWidth; ++i)
    y.push_back(value * value * value * static_cast<float>(rows * kWidth) + static_cast<float>(i % kWidth));
  return y;
}

/// With changing shapes, on arrays and a stream of that GPU, while the thread has the other one current.
void expect_right_runs(const Engine& engine, int gpu) {
  const driver::DeviceScope own(gpu);
  const driver::Stream stream;
  Context context(engine);
  for (int run = 0; run < 200; ++run) {
    const int rows = 1 + run % 7;
    const auto value = static_cast<float>(1 + gpu + run % 2);
    std::vector<float> values(static_cast<size_t>(rows) * kWidth, value);
    const auto bytes = static_cast<int64_t>(std::span(values).size_bytes());
    const std::shared_ptr<void> x = driver::allocate(bytes);
    stream.upload(x.get(), values.data(), bytes);
    const Array y = [&] {
      const driver::DeviceScope other(1 - gpu);
      return context.enqueue({{"x", {DType::F32, {rows, kWidth}, x.get()}}}, {}, stream.get()).at(0);
    }();
    ASSERT_EQ(driver::gpu_holding(y.data.get()), gpu);
    stream.download(values.data(), y.data.get(), bytes);
    context.wait();
    ASSERT_EQ(values, wanted_sums(rows, value)) << "run " << run << " on cuda:" << gpu;
  }
}

class TwoGpus : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      if (driver::list_devices().size() < 2) GTEST_SKIP() << "there is one GPU";
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(TwoGpus, RunOneEngineAtOnceAndEachOutlivesTheOther) {
  for (const int home : {0, 1}) {
    const std::string other = "cuda:" + std::to_string(1 - home);
    std::optional first =
        Engine::build_from_bytes(sums_model(), {.effort = home}, {.device = "cuda:" + std::to_string(home)});
    const Engine second = first->on_device({.device = other});
    EXPECT_EQ(second.device(), other);
    auto running = std::async(std::launch::async, [&] { expect_right_runs(second, 1 - home); });
    expect_right_runs(*first, home);
    running.get();
    first.reset();
    expect_right_runs(second, 1 - home);
  }
}

TEST_F(TwoGpus, RefuseEachOthersArrays) {
  const TemporaryFolder folder;
  const std::string path = std::string(folder.path()) + "/sums.engine";
  Engine::build_from_bytes(sums_model(), {.effort = 0}, {.device = "cuda:0"}).save(path);
  const Engine engine = Engine::load(path, {.device = "cuda:1"});
  const driver::DeviceScope scope(0);
  const std::shared_ptr<void> x = driver::allocate(kWidth * sizeof(float));
  EXPECT_EQ(error_of([&] {
              Context(engine).run({{"x", {DType::F32, {1, kWidth}, x.get()}}});
            }),
            "'x' is on cuda:0, but the engine is on cuda:1");
  expect_right_runs(engine, 1);
}

}  // namespace
}  // namespace ferrule
