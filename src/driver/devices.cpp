#include "driver/devices.h"

#include <array>

#include "driver/handles.h"
#include "support/error.h"

namespace ferrule::driver {
namespace {

std::string uuid_text(const CUuuid& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return text;
}

DeviceInfo describe_device(int ordinal) {
  constexpr std::string_view kDoing = "asking about a GPU";
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, ordinal), kDoing);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, which, device), kDoing);
    return value;
  };
  std::array<char, 256> name = {};
  CUuuid uuid = {};
  size_t memory = 0;
  check(api().cuDeviceGetName(name.data(), name.size() - 1, device), kDoing);
  check(api().cuDeviceGetUuid(&uuid, device), kDoing);
  check(api().cuDeviceTotalMem(&memory, device), kDoing);
  return {.ordinal = ordinal,
          .name = name.data(),
          .uuid = uuid_text(uuid),
          .architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .memory_bytes = static_cast<int64_t>(memory),
          .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          .driver_version = api().version};
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  int count = 0;
  check(api().cuDeviceGetCount(&count), "counting GPUs");
  if (count == 0)
    fail(
        "the NVIDIA driver found no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or run engines with "
        "--device cpu");
  std::vector<DeviceInfo> devices;
  devices.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) devices.push_back(describe_device(ordinal));
  return devices;
}

void start_device(int ordinal) { const DeviceScope scope(ordinal); }

}  // namespace ferrule::driver
