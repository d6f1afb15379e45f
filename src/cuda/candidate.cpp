#include "cuda/candidate.h"

#include <fmt/core.h>

#include "cuda/kernel_interface.h"

namespace ferrule::cuda {

void write_source(Candidate& candidate) {
  const KernelText& text = candidate.text;
  candidate.source = fmt::format(
      R"({}#include "scalar.cuh"
#include "{}"
using namespace ferrule;

{}
extern "C" __global__ void __launch_bounds__({}{}) {}({}) {{
{}}}
)",
      candidate.members.empty() ? "" : "#define FERRULE_SUPER_KERNEL\n", text.header, text.definitions,
      candidate.launch.threads, text.resident > 0 ? fmt::format(", {}", text.resident) : "",
      candidate.kernel_name, declarations(text.parameters), text.body);
}

}  // namespace ferrule::cuda
