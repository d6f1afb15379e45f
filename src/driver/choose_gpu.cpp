#include "driver/choose_gpu.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::driver {
namespace {

constexpr std::string_view kCudaPrefix = "cuda:";

/// `which` is an ordinal or a UUID. As in CUDA_VISIBLE_DEVICES, the start of a UUID is enough.
bool is_called(const DeviceInfo& gpu, const std::string& which) {
  constexpr size_t kFirstUuidGroup = 8;
  if (which == std::to_string(gpu.ordinal)) return true;
  if (which.starts_with("GPU-")) return gpu.uuid.starts_with(which);
  return which.size() >= kFirstUuidGroup && gpu.uuid.starts_with("GPU-" + which);
}

}  // namespace

bool names_a_gpu(const std::string& request) {
  return request == "cuda" || (request.starts_with(kCudaPrefix) && request.size() > kCudaPrefix.size());
}

DeviceInfo choose_gpu(const std::string& request) {
  const std::vector<DeviceInfo> gpus = list_devices();
  if (!request.starts_with(kCudaPrefix)) return gpus.front();

  const std::string which = request.substr(kCudaPrefix.size());
  const auto matches = [&](const DeviceInfo& gpu) { return is_called(gpu, which); };
  const auto count = std::count_if(gpus.begin(), gpus.end(), matches);
  if (count != 1) {
    fail("{} GPU is called {}: this machine has {}, which `ferrule devices` lists",
         count == 0 ? "no" : "more than one", in_quotes(request), counted(std::ssize(gpus), "GPU"));
  }
  return *std::find_if(gpus.begin(), gpus.end(), matches);
}

}  // namespace ferrule::driver
