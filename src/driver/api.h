// The CUDA driver, loaded on first use, so that one binary works with and without it.
#pragma once

#include <cuda.h>

#include <string_view>

namespace ferrule::driver {

// clang-format off
#define FERRULE_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString) X(cuDriverGetVersion) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDeviceGetAttribute) \
  X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD8Async) \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) \
  X(cuEventSynchronize) X(cuStreamWaitEvent) X(cuLaunchHostFunc) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) \
  X(cuGraphInstantiateWithFlags) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuGraphLaunch) \
  X(cuCtxSynchronize) X(cuPointerGetAttributes) X(cuStreamGetId) X(cuStreamIsCapturing) \
  X(cuStreamGetCaptureInfo) X(cuGraphExecKernelNodeSetParams) \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)
// clang-format on

struct Api {
#define FERRULE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  FERRULE_DRIVER_FUNCTIONS(FERRULE_DECLARE)
#undef FERRULE_DECLARE
  /// 13000 for CUDA 13.0.
  int version = 0;
};

/// Throws an Error with the remedy if there is no working driver.
const Api& api();

/// Throws unless `result` is success. `doing` completes "CUDA failed while ...".
void check(CUresult result, std::string_view doing);

}  // namespace ferrule::driver
