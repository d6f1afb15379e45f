// Links the runtime-only shared library, and the driver's handles to play a caller with its own GPU memory.
#include <gmock/gmock.h>

#include <span>

#include "driver/devices.h"
#include "driver/handles.h"
#include "ferrule/engine.h"
#include "helpers/error_of.h"

namespace ferrule {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Both hold y = Relu(x * [[1, 2], [3, -4]]) for any number of rows. The first has a plan for sm_90.
constexpr const char* kGpuFixture = FERRULE_FIXTURES "/format_1.engine";
constexpr const char* kCpuFixture = FERRULE_FIXTURES "/format_1_cpu.engine";

TEST(RuntimeOnly, SaysWhatNeedsTheCompiler) {
  EXPECT_THAT(error_of([] { Engine::build("model.onnx"); }), HasSubstr("cannot build"));
  EXPECT_THAT(error_of([] { Engine::build_from_bytes("model"); }), HasSubstr("cannot build"));
  EXPECT_THAT(error_of([] { Engine::load(kCpuFixture); }), HasSubstr("is for the CPU"));
  EXPECT_THAT(error_of([] { Engine::load(kGpuFixture, {.device = "cpu"}); }),
              HasSubstr("cannot run on 'cpu'"));
  EXPECT_THAT(error_of([] { Engine::load("absent.engine"); }), HasSubstr("cannot read"));
}

class RuntimeOnlyOnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      fits = driver::list_devices().front().architecture == 90;
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  bool fits = false;
};

TEST_F(RuntimeOnlyOnGpu, RefusesAPlanForAnotherGpu) {
  // The same model, for sm_80.
  const char* other = fits ? FERRULE_FIXTURES "/format_1_sm_80.engine" : kGpuFixture;
  EXPECT_THAT(error_of([&] { Engine::load(other); }), HasSubstr("does not fit cuda:0: it was built for sm_"));
}

TEST_F(RuntimeOnlyOnGpu, RunsOnTheHostsArraysAndOnAStream) {
  if (!fits) GTEST_SKIP() << "the fixture is for sm_90";
  Context context(Engine::load(kGpuFixture).on_device({.device = "cuda:0"}));
  const std::vector<float> x = {1, 1, 2, -1};
  const Array on_host = context.run({{"x", {DType::F32, {2, 2}, x.data()}}}).at(0);
  EXPECT_THAT(std::span(static_cast<const float*>(on_host.data.get()), 4), ElementsAre(4, 0, 0, 8));

  const driver::DeviceScope scope(0);
  const driver::Stream stream;
  const std::shared_ptr<void> memory = driver::allocate(32);
  for (const int offset : {0, 4}) {
    void* input = static_cast<char*>(memory.get()) + offset;
    stream.upload(input, x.data(), 16);
    const Array on_gpu = context.enqueue({{"x", {DType::F32, {2, 2}, input}}}, {}, stream.get()).at(0);
    std::vector<float> y(4);
    stream.download(y.data(), on_gpu.data.get(), 16);
    context.wait();
    EXPECT_THAT(y, ElementsAre(4, 0, 0, 8));
  }
}

}  // namespace
}  // namespace ferrule
