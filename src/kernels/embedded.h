#pragma once

#include <span>

#include "driver/nvrtc.h"

namespace ferrule::kernels {

/// The .cuh files of this folder, which the build embeds as text.
std::span<const driver::Header> headers();

}  // namespace ferrule::kernels
