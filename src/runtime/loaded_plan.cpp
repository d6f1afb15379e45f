#include "runtime/loaded_plan.h"

#include <algorithm>

#include "runtime/cuda_executor.h"
#include "support/error.h"

namespace ferrule::runtime {

std::optional<std::string> misfit(const Plan& plan, const driver::DeviceInfo& device) {
  if (plan.architecture != device.architecture) {
    return fmt::format("it was built for sm_{}, and the {} is sm_{}", plan.architecture, device.name,
                       device.architecture);
  }
  if (plan.compiler_version / 1000 > device.driver_version / 1000) {
    return fmt::format("it was compiled by CUDA {}, and the driver runs only CUDA {}",
                       plan.compiler_version / 1000, device.driver_version / 1000);
  }
  return std::nullopt;
}

DeviceConstants upload_constants(const std::vector<Bytes>& constants, const driver::Stream& stream) {
  const auto padded = [](const Bytes& blob) {
    return (static_cast<int64_t>(blob.size) + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  };
  int64_t total = 0;
  for (const Bytes& blob : constants) total += padded(blob);
  DeviceConstants result{driver::allocate(total), {}};
  char* next = static_cast<char*>(result.memory.get());
  for (const Bytes& blob : constants) {
    stream.upload(next, blob.data.get(), static_cast<int64_t>(blob.size));
    result.addresses.push_back(next);
    next += padded(blob);
  }
  stream.synchronize();
  return result;
}

std::shared_ptr<const LoadedPlan> load_plan(std::shared_ptr<const Plan> plan, int device) {
  const driver::DeviceScope scope(device);
  auto loaded = std::make_shared<LoadedPlan>();
  for (const Binary& binary : plan->binaries)
    loaded->kernels.emplace_back(binary.cubin.view(), binary.kernel_name);
  for (const PlannedSegment& segment : plan->segments) {
    for (const PlannedStep& step : segment.steps) {
      for (const Launch& launch : step.variants)
        loaded->kernels[launch.binary].allow_shared_bytes(launch.shared_bytes);
    }
  }
  loaded->constants = upload_constants(plan->constants, driver::Stream());
  loaded->device = device;
  loaded->plan = std::move(plan);
  return loaded;
}

}  // namespace ferrule::runtime
