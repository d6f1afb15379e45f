#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "cuda/backend.h"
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

}  // namespace ferrule::testing
