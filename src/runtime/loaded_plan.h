#pragma once

#include <memory>
#include <vector>

#include "driver/handles.h"
#include "runtime/plan.h"

namespace ferrule::runtime {

/// Copies blobs into one allocation, each aligned, and returns it with their addresses.
struct DeviceConstants {
  std::shared_ptr<void> memory;
  std::vector<void*> addresses;
};
DeviceConstants upload_constants(const std::vector<Bytes>& constants, const driver::Stream& stream);

class LoadedPlan {
 public:
  std::shared_ptr<const Plan> plan;
  int device = 0;
  /// By binary.
  std::vector<driver::Kernel> kernels;
  DeviceConstants constants;
};

}  // namespace ferrule::runtime
