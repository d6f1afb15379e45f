// Calls into the driver that loaded this library.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "ferrule/error.h"

namespace ferrule::inject {

template <class Function, class... Arguments>
CUresult call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  auto* function = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
}

inline void require_success(CUresult result, const std::string& what) {
  if (result != CUDA_SUCCESS) throw Error(what + " failed with CUDA error " + std::to_string(result));
}

// The second macro sees the name with the version that cuda.h gives it.
#define FERRULE_CALL_DRIVER(name, ...) FERRULE_CALL_VERSIONED(name __VA_OPT__(, ) __VA_ARGS__)
#define FERRULE_CALL_VERSIONED(name, ...) call_driver<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)
#define FERRULE_REQUIRE_DRIVER(name, ...) \
  require_success(FERRULE_CALL_DRIVER(name __VA_OPT__(, ) __VA_ARGS__), #name)

}  // namespace ferrule::inject
