#include "compiler/device.h"

#include "cpu/backend.h"
#include "driver/choose_gpu.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::compiler {

std::string Device::id() const { return gpu ? fmt::format("cuda:{}", gpu->ordinal) : "cpu"; }

std::string Device::description() const {
  return fmt::format("{} ({})", gpu ? gpu->name : cpu::describe_processor(), id());
}

std::string Device::target() const { return gpu ? fmt::format("sm_{}", gpu->architecture) : "cpu"; }

void check_device_syntax(const std::string& request) {
  if (request == "auto" || request == "cpu" || driver::names_a_gpu(request)) return;
  fail("the device {} is not known: use auto, cpu, cuda, cuda:N or cuda:UUID", in_quotes(request));
}

Device choose_device(const std::string& request) {
  check_device_syntax(request);
  if (request == "cpu") return {};
  try {
    return {driver::choose_gpu(request), {}};
  } catch (const Error& error) {
    if (request != "auto") throw;
    // The message goes on to a remedy after a semicolon, but nobody has asked for a GPU.
    const std::string message = error.what();
    return {std::nullopt, message.substr(0, message.rfind(';'))};
  }
}

}  // namespace ferrule::compiler
