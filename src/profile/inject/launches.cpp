#include "profile/inject/launches.h"

#include <cupti.h>

#include "profile/inject/call_driver.h"
#include "profile/inject/collector.h"

namespace ferrule::inject {
namespace {

struct LaunchCall {
  CUfunction function;
  CUlaunchConfig config;
};

bool has_launch_config(CUpti_CallbackId id) {
  return id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx ||
         id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz;
}

LaunchCall read_call(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  if (has_launch_config(id)) {
    const auto& given = *static_cast<const cuLaunchKernelEx_params*>(call.functionParams);
    return {given.f, given.config != nullptr ? *given.config : CUlaunchConfig{}};
  }
  // The other calls all begin with these parameters.
  const auto& given = *static_cast<const cuLaunchCooperativeKernel_params*>(call.functionParams);
  return {given.f,
          {given.gridDimX, given.gridDimY, given.gridDimZ, given.blockDimX, given.blockDimY, given.blockDimZ,
           given.sharedMemBytes, given.hStream}};
}

}  // namespace

bool is_graph_launch(CUpti_CallbackId id) { return id == kGraphLaunches[0] || id == kGraphLaunches[1]; }

bool is_captured(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  CUstream stream = read_call(id, call).config.hStream;
  if (stream == nullptr && std::string_view(call.functionName).ends_with("_ptsz"))
    stream = CU_STREAM_PER_THREAD;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return stream != nullptr && FERRULE_CALL_DRIVER(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

profile::Launch launch_of(CUpti_CallbackId id, const CUpti_CallbackData& call, CUdevice device) {
  const LaunchCall launch = read_call(id, call);
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    if (FERRULE_CALL_DRIVER(cuFuncGetAttribute, &value, which, launch.function) == CUDA_SUCCESS) return value;
    // The runtime may pass a library's kernel in place of a function.
    FERRULE_CALL_DRIVER(cuKernelGetAttribute, &value, which, reinterpret_cast<CUkernel>(launch.function),
                        device);
    return value;
  };
  const CUlaunchConfig& config = launch.config;
  return {{config.gridDimX, config.gridDimY, config.gridDimZ},
          {config.blockDimX, config.blockDimY, config.blockDimZ},
          attribute(CU_FUNC_ATTRIBUTE_NUM_REGS),
          int64_t{config.sharedMemBytes} + attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
          attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)};
}

CUresult launch_again(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  if (has_launch_config(id)) {
    const auto& given = *static_cast<const cuLaunchKernelEx_params*>(call.functionParams);
    return call_driver<decltype(cuLaunchKernelEx)>(call.functionName, given.config, given.f,
                                                   given.kernelParams, given.extra);
  }
  const auto& given = *static_cast<const cuLaunchCooperativeKernel_params*>(call.functionParams);
  const auto launch = [&]<class Function>(Function* /*type*/, auto... more) {
    return call_driver<Function>(call.functionName, given.f, given.gridDimX, given.gridDimY, given.gridDimZ,
                                 given.blockDimX, given.blockDimY, given.blockDimZ, given.sharedMemBytes,
                                 given.hStream, given.kernelParams, more...);
  };
  if (id != CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel && id != CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz)
    return launch(decltype(&cuLaunchCooperativeKernel){});
  return launch(decltype(&cuLaunchKernel){},
                static_cast<const cuLaunchKernel_params*>(call.functionParams)->extra);
}

void synchronize_context() { FERRULE_CALL_DRIVER(cuCtxSynchronize); }

}  // namespace ferrule::inject
