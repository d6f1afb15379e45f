// The few functions that the injection library asks of the driver and of CUPTI's checkpoint library. Streams
// other than the null one are capturing.
#include <cuda.h>

#include <cstdint>
#include <cstdio>

extern "C" void replay_count_flush();

namespace {

int64_t flushes_until_failure = -1;
bool tells_work = false;

CUresult tell(const char* work) {
  if (tells_work) std::printf("%s ", work);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction /*function*/) {
  *value = which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  *value = which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE ? 1 << 20 : 9;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr*, size_t) { return CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr) { return CUDA_SUCCESS; }
CUresult cuMemsetD8(CUdeviceptr, unsigned char, size_t) { return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule*, const void*) { return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction*, CUmodule, const char*) { return CUDA_SUCCESS; }

/// Replayed programs launch with cuLaunchKernelEx alone.
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream, void**, void**) {
  if (flushes_until_failure-- == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  replay_count_flush();
  return tell("flush");
}
CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**) { return tell("again"); }

extern "C" {

int cuptiCheckpointSave(void*) { return tell("save"); }
int cuptiCheckpointRestore(void*) { return tell("restore"); }
int cuptiCheckpointFree(void*) { return tell("free"); }

/// Prints what is done around a measured launch. A negative count never fails.
void replay_tell_work(int64_t good_flushes) {
  tells_work = true;
  flushes_until_failure = good_flushes;
}

}  // extern "C"
