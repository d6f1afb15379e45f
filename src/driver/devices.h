#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ferrule::driver {

struct DeviceInfo {
  int ordinal = 0;
  std::string name;
  /// As nvidia-smi writes it: "GPU-...".
  std::string uuid;
  /// 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  int64_t l2_bytes = 0;
  /// The newest CUDA that the driver runs: 13000 for 13.0.
  int driver_version = 0;
};

/// Never empty: without a driver or a GPU it throws an Error that says which is missing, and what to do.
std::vector<DeviceInfo> list_devices();

/// Starts CUDA on a device now, which the first use would do otherwise. Lets a caller time the two apart.
void start_device(int ordinal);

}  // namespace ferrule::driver
