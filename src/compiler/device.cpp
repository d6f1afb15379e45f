#include "compiler/device.h"

#include <algorithm>

#include "cpu/backend.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::compiler {
namespace {

constexpr std::string_view kCudaPrefix = "cuda:";

/// `which` is an ordinal or a UUID. As in CUDA_VISIBLE_DEVICES, the start of a UUID is enough.
bool is_called(const driver::DeviceInfo& gpu, const std::string& which) {
  constexpr size_t kFirstUuidGroup = 8;
  if (which == std::to_string(gpu.ordinal)) return true;
  if (which.starts_with("GPU-")) return gpu.uuid.starts_with(which);
  return which.size() >= kFirstUuidGroup && gpu.uuid.starts_with("GPU-" + which);
}

}  // namespace

std::string Device::id() const { return gpu ? fmt::format("cuda:{}", gpu->ordinal) : "cpu"; }

std::string Device::description() const {
  return fmt::format("{} ({})", gpu ? gpu->name : cpu::describe_processor(), id());
}

std::string Device::target() const { return gpu ? fmt::format("sm_{}", gpu->architecture) : "cpu"; }

void check_device_syntax(const std::string& request) {
  if (request == "auto" || request == "cpu" || request == "cuda") return;
  if (request.starts_with(kCudaPrefix) && request.size() > kCudaPrefix.size()) return;
  fail("the device {} is not known: use auto, cpu, cuda, cuda:N or cuda:UUID", in_quotes(request));
}

Device choose_device(const std::string& request) {
  check_device_syntax(request);
  if (request == "cpu") return {};
  std::vector<driver::DeviceInfo> gpus;
  try {
    gpus = driver::list_devices();
  } catch (const Error& error) {
    if (request != "auto") throw;
    // The message goes on to a remedy after a semicolon, but nobody has asked for a GPU.
    const std::string message = error.what();
    return {std::nullopt, message.substr(0, message.rfind(';'))};
  }
  if (!request.starts_with(kCudaPrefix)) return {gpus.front(), {}};

  const std::string which = request.substr(kCudaPrefix.size());
  const auto matches = [&](const driver::DeviceInfo& gpu) { return is_called(gpu, which); };
  const auto count = std::count_if(gpus.begin(), gpus.end(), matches);
  if (count != 1) {
    fail("{} GPU is called {}: this machine has {}, which `ferrule devices` lists",
         count == 0 ? "no" : "more than one", in_quotes(request), counted(std::ssize(gpus), "GPU"));
  }
  return {*std::find_if(gpus.begin(), gpus.end(), matches), {}};
}

}  // namespace ferrule::compiler
