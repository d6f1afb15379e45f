// What the compiler knows of each architecture.
#pragma once

#include <optional>

#include "cuda/candidate.h"
#include "driver/devices.h"

namespace ferrule::cuda {

struct Chip {
  int architecture = 0;
  /// Of a common card, for building without one.
  int multiprocessors = 0;
  int shared_bytes_per_multiprocessor = 0;
  /// 16-bit multiply-adds of `mma.sync` in a cycle of one multiprocessor.
  int products_per_cycle = 0;

  /// The driver keeps 1 KB for each block.
  int shared_bytes_per_block(int resident = 1) const {
    return shared_bytes_per_multiprocessor / resident - 1024;
  }
};

/// One that is not known is taken to have the least that any has had since Ampere.
Chip chip_of(int architecture);

/// Whether a device has every instruction and all the shared memory that the code for `target` uses.
bool can_emulate(int device, int target);

/// A device of another architecture emulates it.
Target target_for(int architecture, const std::optional<driver::DeviceInfo>& device = {});

}  // namespace ferrule::cuda
