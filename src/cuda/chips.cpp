#include "cuda/chips.h"

#include <algorithm>
#include <array>

namespace ferrule::cuda {

Chip chip_of(int architecture) {
  static constexpr std::array<Chip, 8> kChips = {{{80, 108, 164 << 10, 1024},
                                                  {86, 68, 100 << 10, 512},
                                                  {87, 16, 164 << 10, 1024},
                                                  {89, 76, 100 << 10, 512},
                                                  {90, 132, 228 << 10, 1024},
                                                  {100, 148, 228 << 10, 1024},
                                                  {103, 148, 228 << 10, 1024},
                                                  {120, 84, 100 << 10, 512}}};
  const auto* known = std::ranges::find(kChips, architecture, &Chip::architecture);
  return known != kChips.end() ? *known : Chip{architecture, 48, (architecture < 80 ? 64 : 100) << 10, 512};
}

bool can_emulate(int device, int target) {
  // Only Hopper has wgmma. Dependent launch came with it, and cp.async with Ampere.
  if (target == 90) return device == 90;
  const auto generation = [](int architecture) { return std::clamp(architecture / 10, 7, 9); };
  return generation(device) >= generation(target) &&
         chip_of(device).shared_bytes_per_multiprocessor >= chip_of(target).shared_bytes_per_multiprocessor;
}

Target target_for(int architecture, const std::optional<driver::DeviceInfo>& device) {
  if (!device) return {architecture, chip_of(architecture).multiprocessors, std::nullopt};
  return {architecture, device->multiprocessors,
          device->architecture != architecture ? std::optional(device->architecture) : std::nullopt};
}

}  // namespace ferrule::cuda
