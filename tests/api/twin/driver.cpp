// Stands in front of the driver that FERRULE_REAL_DRIVER names, and shows its first GPU as two. Each has a
// context of its own, so the driver still refuses the kernels, streams and events of one on the other.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "driver/api.h"

// Each of these sees a name with the version that cuda.h gives it.
#define TEXT_OF(name) #name
#define REAL(name) reinterpret_cast<decltype(&::name)>(find_real(TEXT_OF(name)))
#define REPLACE(name, function) \
  { TEXT_OF(name), reinterpret_cast<void*>(static_cast<decltype(&::name)>(function)) }

namespace {

void* find_real(const char* name) {
  static void* const library = [] {
    const char* path = std::getenv("FERRULE_REAL_DRIVER");
    void* loaded = path != nullptr ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
    if (loaded != nullptr) return loaded;
    std::fputs("FERRULE_REAL_DRIVER must be the full path of NVIDIA's libcuda.so.1\n", stderr);
    std::_Exit(1);
  }();
  return dlsym(library, name);
}

CUcontext second_context() {
  static CUctx_st* const context = [] {
    CUcontext made = nullptr;
    if (REAL(cuCtxCreate)(&made, nullptr, 0, 0) == CUDA_SUCCESS) REAL(cuCtxPopCurrent)(&made);
    return made;
  }();
  return context;
}

CUresult count_devices(int* count) {
  *count = 2;
  return CUDA_SUCCESS;
}

CUresult get_device(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 || ordinal == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult get_name(char* name, int length, CUdevice /*device*/) {
  return REAL(cuDeviceGetName)(name, length, 0);
}

CUresult get_uuid(CUuuid* uuid, CUdevice device) {
  const CUresult result = REAL(cuDeviceGetUuid)(uuid, 0);
  uuid->bytes[0] = static_cast<char>(uuid->bytes[0] ^ device);
  return result;
}

CUresult get_attribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  return REAL(cuDeviceGetAttribute)(value, which, 0);
}

CUresult get_memory(size_t* bytes, CUdevice /*device*/) { return REAL(cuDeviceTotalMem)(bytes, 0); }

CUresult retain_context(CUcontext* context, CUdevice device) {
  if (device == 0) return REAL(cuDevicePrimaryCtxRetain)(context, 0);
  *context = second_context();
  return *context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult describe_pointer(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr address) {
  CUcontext owner = nullptr;
  REAL(cuPointerGetAttribute)(static_cast<void*>(&owner), CU_POINTER_ATTRIBUTE_CONTEXT, address);
  const CUresult result = REAL(cuPointerGetAttributes)(count, which, values, address);
  for (unsigned i = 0; i < count; ++i) {
    if (which[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && owner == second_context())
      *static_cast<int*>(values[i]) = 1;
  }
  return result;
}

void* choose(const char* name) {
  const std::map<std::string_view, void*> replaced = {REPLACE(cuDeviceGetCount, count_devices),
                                                      REPLACE(cuDeviceGet, get_device),
                                                      REPLACE(cuDeviceGetName, get_name),
                                                      REPLACE(cuDeviceGetUuid, get_uuid),
                                                      REPLACE(cuDeviceGetAttribute, get_attribute),
                                                      REPLACE(cuDeviceTotalMem, get_memory),
                                                      REPLACE(cuDevicePrimaryCtxRetain, retain_context),
                                                      REPLACE(cuPointerGetAttributes, describe_pointer)};
  const auto found = replaced.find(name);
  return found != replaced.end() ? found->second : find_real(name);
}

}  // namespace

// dlsym asks an indirect function which address to give.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXPORT(name)                                                                                   \
  decltype(&name) choose_##name() { return reinterpret_cast<decltype(&name)>(choose(TEXT_OF(name))); } \
  decltype(name) name __attribute__((ifunc("choose_" #name)));
// NOLINTEND(bugprone-macro-parentheses)
extern "C" {
FERRULE_DRIVER_FUNCTIONS(EXPORT)
EXPORT(cuGetExportTable)  // For NVRTC.
}
