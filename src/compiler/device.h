#pragma once

#include <optional>
#include <string>

#include "driver/devices.h"

namespace ferrule::compiler {

struct Device {
  /// Unset for the CPU.
  std::optional<driver::DeviceInfo> gpu;
  /// Why "auto" found no GPU; empty otherwise.
  std::string why_no_gpu;

  /// "cpu" or "cuda:0".
  std::string id() const;
  /// "NVIDIA H100 (cuda:0)".
  std::string description() const;
  /// "cpu" or "sm_90".
  std::string target() const;
};

/// Throws unless `request` has the form of DeviceOptions::device. Does not look for the device.
void check_device_syntax(const std::string& request);

Device choose_device(const std::string& request);

}  // namespace ferrule::compiler
