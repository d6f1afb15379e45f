#include "driver/api.h"

#include "driver/library.h"
#include "support/error.h"

namespace ferrule::driver {
namespace {

std::string describe(const Api& cuda, CUresult result) {
  const char* name = "an unknown error";
  const char* text = "";
  const bool known = cuda.cuGetErrorName(result, &name) == CUDA_SUCCESS &&
                     cuda.cuGetErrorString(result, &text) == CUDA_SUCCESS;
  return known ? fmt::format("{} ({})", text, name) : fmt::format("error {}", static_cast<int>(result));
}

Api load_api() {
  const Library library("libcuda.so.1");
  if (!library.is_loaded()) {
    fail("no NVIDIA driver was found ({}); install one, or run engines with --device cpu",
         library.load_error());
  }
  const auto find = [&](auto& function, const char* name) {
    if (!library.find(function, name)) {
      fail("the NVIDIA driver is too old: it lacks {}; install one for CUDA {}", name, CUDA_VERSION / 1000);
    }
  };
  Api cuda;
  // Two steps, so that cuda.h first turns each name into that of its current version.
#define FERRULE_FIND_EXPANDED(name) find(cuda.name, #name);
#define FERRULE_FIND(name) FERRULE_FIND_EXPANDED(name)
  FERRULE_DRIVER_FUNCTIONS(FERRULE_FIND)
#undef FERRULE_FIND
#undef FERRULE_FIND_EXPANDED
  if (const CUresult result = cuda.cuInit(0); result != CUDA_SUCCESS) {
    fail(
        "the NVIDIA driver found no usable GPU: {}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or run "
        "engines with --device cpu",
        describe(cuda, result));
  }
  cuda.cuDriverGetVersion(&cuda.version);
  return cuda;
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

void check(CUresult result, std::string_view doing) {
  if (result != CUDA_SUCCESS) fail("CUDA failed while {}: {}", doing, describe(api(), result));
}

}  // namespace ferrule::driver
