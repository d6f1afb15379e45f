#include "driver/devices.h"

#include "cli/commands.h"
#include "cli/console.h"
#include "cpu/backend.h"
#include "ferrule/error.h"
#include "support/parallel.h"
#include "support/text.h"

namespace ferrule::cli {

void devices_command(const Arguments& /*arguments*/) {
  std::vector<std::vector<std::string>> rows;
  try {
    for (const driver::DeviceInfo& gpu : driver::list_devices()) {
      rows.push_back({fmt::format("cuda:{}", gpu.ordinal), gpu.name,
                      fmt::format("sm_{}, {} SMs, {}, CUDA {}.{}, {}", gpu.architecture, gpu.multiprocessors,
                                  format_bytes(gpu.memory_bytes), gpu.driver_version / 1000,
                                  gpu.driver_version % 1000 / 10, gpu.uuid)});
    }
  } catch (const Error& error) {
    print_message("note", error.what());
  }
  rows.push_back({"cpu", cpu::describe_processor(), counted(available_cores(), "core")});
  print_table("<<<", rows);
}

}  // namespace ferrule::cli
