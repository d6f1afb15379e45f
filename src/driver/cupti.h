// CUPTI, NVIDIA's profiling library, loaded on demand. The injection library uses the types here, but none of
// the free functions.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_pcsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <cupti_version.h>

#include <string>

#include "ferrule/error.h"

namespace ferrule::driver {

// clang-format off
#define FERRULE_CUPTI_FUNCTIONS(X) \
  X(cuptiGetVersion) X(cuptiGetResultString) X(cuptiSubscribe) X(cuptiEnableCallback) X(cuptiGetCallbackName) \
  X(cuptiSetThreadIdType) X(cuptiGetDeviceId) X(cuptiGetGraphNodeId) \
  X(cuptiActivityRegisterCallbacks) X(cuptiActivityRegisterTimestampCallback) X(cuptiActivityEnable) \
  X(cuptiActivityEnableDriverApi) X(cuptiActivityEnableRuntimeApi) X(cuptiActivityFlushAll) \
  X(cuptiActivityConfigureUnifiedMemoryCounter) X(cuptiActivityGetNextRecord) \
  X(cuptiActivityGetNumDroppedRecords) X(cuptiActivityEnableAndDump) \
  X(cuptiProfilerInitialize) X(cuptiProfilerGetCounterAvailability) \
  X(cuptiDeviceGetChipName) X(cuptiProfilerHostGetSupportedChips) \
  X(cuptiProfilerHostInitialize) X(cuptiProfilerHostDeinitialize) X(cuptiProfilerHostGetBaseMetrics) \
  X(cuptiProfilerHostGetSubMetrics) X(cuptiProfilerHostGetMetricProperties) \
  X(cuptiProfilerHostConfigAddMetrics) X(cuptiProfilerHostGetConfigImageSize) \
  X(cuptiProfilerHostGetConfigImage) X(cuptiProfilerHostEvaluateToGpuValues) \
  X(cuptiRangeProfilerEnable) X(cuptiRangeProfilerDisable) X(cuptiRangeProfilerGetCounterDataSize) \
  X(cuptiRangeProfilerCounterDataImageInitialize) X(cuptiRangeProfilerSetConfig) X(cuptiRangeProfilerStart) \
  X(cuptiRangeProfilerStop) X(cuptiRangeProfilerDecodeData) X(cuptiRangeProfilerGetCounterDataInfo) \
  X(cuptiPCSamplingEnable) X(cuptiPCSamplingDisable) X(cuptiPCSamplingGetNumStallReasons) \
  X(cuptiPCSamplingGetStallReasons) X(cuptiPCSamplingSetConfigurationAttribute) X(cuptiPCSamplingGetData) \
  X(cuptiPCSamplingStart) X(cuptiPCSamplingStop) X(cuptiGetCubinCrc) X(cuptiGetSassToSourceCorrelation)
// clang-format on

class CuptiError : public Error {
 public:
  CuptiError(const char* function, CUptiResult result)
      : Error(std::string(function) + " gave error " + std::to_string(result)), result(result) {}

  CUptiResult result;
};

/// An older CUPTI lacks some functions, which matters only once they are called.
template <class Pointer>
struct CuptiFunction {
  const char* name = nullptr;
  Pointer pointer = nullptr;

  template <class... Arguments>
  CUptiResult attempt(Arguments... arguments) const {
    return pointer != nullptr ? pointer(arguments...) : CUPTI_ERROR_API_NOT_IMPLEMENTED;
  }

  /// Throws a CuptiError on failure.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    if (const CUptiResult result = attempt(arguments...); result != CUPTI_SUCCESS)
      throw CuptiError(name, result);
  }
};

struct Cupti {
  /// Takes a handle from dlopen. Throws if that library is not CUPTI.
  explicit Cupti(void* library);

  /// Loads the libraries behind counters and sampling. CUPTI seeks them on the loader's path alone.
  void load_companions() const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FERRULE_DECLARE(name) CuptiFunction<decltype(&::name)> name;
  FERRULE_CUPTI_FUNCTIONS(FERRULE_DECLARE)
#undef FERRULE_DECLARE
  std::string path;
  /// 130001 for CUDA 13.0 Update 1. Under 100 before CUDA 13.
  uint32_t version = 0;
};

/// Declares one of CUPTI's parameter blocks, which begin with their size and a null pointer.
#define FERRULE_CUPTI_PARAMETERS(Type, name, ...) Type name = {Type##_STRUCT_SIZE, nullptr, __VA_ARGS__}

/// Throws an Error with the remedy if CUPTI is missing. It needs no GPU.
const Cupti& cupti();

/// What a failure of CUPTI means for the user, with the remedy where there is one. `what` is its own text.
std::string explain_cupti_failure(int result, const std::string& what);

/// Throws an Error with the remedy if the environment shows that this process runs under a profiler.
void refuse_other_profiler();

/// Throws an Error with the remedy unless this user can read the counters of that GPU.
void check_counter_access(int ordinal);

}  // namespace ferrule::driver
