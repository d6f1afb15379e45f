#pragma once

#include <string>

#include "driver/devices.h"

namespace ferrule::driver {

/// Whether `request` is "cuda", or "cuda:" with an ordinal or a UUID.
bool names_a_gpu(const std::string& request);

/// The GPU that `request` names. Any request without a colon takes the first.
DeviceInfo choose_gpu(const std::string& request);

}  // namespace ferrule::driver
