#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "cuda/backend.h"
#include "cuda/chips.h"
#include "ferrule/error.h"
#include "runtime/cuda_executor.h"
#include "support/disk_cache.h"

namespace ferrule::testing {

/// Skipped without a GPU.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      device = driver::list_devices().front();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  cuda::Options options(int effort) const {
    return {device.architecture, device, effort, default_cache_folder()};
  }

  std::unique_ptr<runtime::CudaExecutor> executor_for(runtime::Plan plan) const {
    return runtime::make_executor(
        runtime::load_plan(std::make_shared<runtime::Plan>(std::move(plan)), device.ordinal));
  }

  driver::DeviceInfo device;
};

/// Runs with the device's own code, for a parameter of 0, and with that of an architecture which it emulates.
class TargetTest : public GpuTest, public ::testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    target = cuda::target_for(GetParam() == 0 ? device.architecture : GetParam(), device);
    if (GetParam() == device.architecture || !cuda::can_emulate(device.architecture, target.architecture))
      GTEST_SKIP() << "this GPU does not emulate sm_" << GetParam();
  }

  cuda::Options options(int effort) const {
    return {target.architecture, device, effort, default_cache_folder()};
  }

  cuda::Target target;
};

inline std::string name_of_target(const ::testing::TestParamInfo<int>& info) {
  return info.param == 0 ? "Native" : "Sm" + std::to_string(info.param);
}

}  // namespace ferrule::testing
