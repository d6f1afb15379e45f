// Counters and samples. Both see only what happens while they are started.
#include <cupti_pcsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <elf.h>

#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "driver/nvrtc.h"
#include "profile/replay/replay.h"

namespace replay {
namespace {

constexpr std::array kStallReasons = {
    "smsp__pcsamp_sample_count", "smsp__pcsamp_warps_issue_stalled_long_scoreboard",
    "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued",
    "smsp__pcsamp_warps_issue_stalled_selected", "smsp__pcsamp_warps_issue_stalled_not_selected"};

struct Sampled {
  uint64_t cubin;
  const char* function;
  uint32_t symbol;
  uint64_t offset;
  std::array<uint32_t, kStallReasons.size()> counts;
};

const char* chip_name = "GH100";
auto& next_values = *new std::map<std::string, double>;
/// The kernels of the pass in which the program's own launch was made.
auto& ranges = *new std::vector<std::map<std::string, double>>;
int passes = 0;
bool is_counting = false;

std::mutex sample_mutex;
auto& waiting_samples = *new std::deque<Sampled>;
uint64_t last_cubin = 0;
uint32_t last_symbol = 0;
bool is_sampling = false;

uint32_t first_function_symbol(const std::string& cubin) {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(cubin.data());
  const auto* section = reinterpret_cast<const Elf64_Shdr*>(cubin.data() + header->e_shoff);
  while (section->sh_type != SHT_SYMTAB) ++section;
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(cubin.data() + section->sh_offset);
  uint32_t index = 0;
  while (ELF64_ST_TYPE(symbols[index].st_info) != STT_FUNC) ++index;
  return index;
}

CUptiResult set_unless_failing(const char* function, bool& flag, bool value) {
  flag = value && outcome_of(function) == CUPTI_SUCCESS;
  return outcome_of(function);
}

}  // namespace

void count_kernel() {
  if (is_counting) ranges.push_back(next_values);
}

extern "C" {

void replay_count_flush() {
  if (is_counting && passes == 0) ranges.emplace_back();
}

void replay_chip(const char* name) { chip_name = kept(name); }
/// For the launches that follow. Other metrics are 0.
void replay_metric(const char* name, double value) { next_values[name] = value; }

/// Compiles a module of one kernel, and loads it.
void replay_module(const char* source, const char* option) {
  const std::string cubin = ferrule::driver::compile(source, {}, {"-arch=sm_90", option}).cubin;
  CUpti_GetCubinCrcParams checksum = {CUpti_GetCubinCrcParamsSize, cubin.size(), cubin.data()};
  cuptiGetCubinCrc(&checksum);
  last_cubin = checksum.cubinCrc;
  last_symbol = first_function_symbol(cubin);
  CUpti_ModuleResourceData module = {1, cubin.size(), cubin.data()};
  const CUpti_ResourceData resource = {.resourceDescriptor = &module};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &resource);
}

/// In the module that was loaded last.
void replay_samples(const char* function, int64_t offset, int64_t waiting, int64_t selected) {
  const std::lock_guard lock(sample_mutex);
  const auto stalled = static_cast<uint32_t>(waiting);
  const auto issued = static_cast<uint32_t>(selected);
  if (is_sampling) {
    waiting_samples.push_back({last_cubin,
                               kept(function),
                               last_symbol,
                               static_cast<uint64_t>(offset),
                               {stalled + issued + 50, stalled, stalled / 2, issued, 50}});
  }
}

#define REPLAY_FORWARD(name, Parameters) \
  CUptiResult name(Parameters* given) { return REPLAY_REAL(name)(given); }
REPLAY_FORWARD(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params)
REPLAY_FORWARD(cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize_Params)
REPLAY_FORWARD(cuptiProfilerHostGetBaseMetrics, CUpti_Profiler_Host_GetBaseMetrics_Params)
REPLAY_FORWARD(cuptiProfilerHostGetSubMetrics, CUpti_Profiler_Host_GetSubMetrics_Params)
REPLAY_FORWARD(cuptiProfilerHostGetMetricProperties, CUpti_Profiler_Host_GetMetricProperties_Params)
REPLAY_FORWARD(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params)
REPLAY_FORWARD(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params)
REPLAY_FORWARD(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params)
REPLAY_FORWARD(cuptiGetCubinCrc, CUpti_GetCubinCrcParams)
REPLAY_FORWARD(cuptiGetSassToSourceCorrelation, CUpti_GetSassToSourceCorrelationParams)

#define REPLAY_ACCEPT(name, Parameters) \
  CUptiResult name(Parameters*) { return outcome_of(#name); }
REPLAY_ACCEPT(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params)
REPLAY_ACCEPT(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params)
REPLAY_ACCEPT(cuptiRangeProfilerCounterDataImageInitialize,
              CUpti_RangeProfiler_CounterDataImage_Initialize_Params)
REPLAY_ACCEPT(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params)
REPLAY_ACCEPT(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params)
REPLAY_ACCEPT(cuptiPCSamplingEnable, CUpti_PCSamplingEnableParams)
REPLAY_ACCEPT(cuptiPCSamplingDisable, CUpti_PCSamplingDisableParams)
REPLAY_ACCEPT(cuptiPCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams)

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params*) {
  ranges.clear();
  passes = 0;
  return outcome_of(__func__);
}
CUptiResult cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params*) {
  return set_unless_failing(__func__, is_counting, true);
}
CUptiResult cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params* given) {
  given->isAllPassSubmitted = ++passes % 3 == 0;
  return set_unless_failing(__func__, is_counting, false);
}
CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams*) {
  return set_unless_failing(__func__, is_sampling, true);
}
CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams*) {
  return set_unless_failing(__func__, is_sampling, false);
}

CUptiResult cuptiGetDeviceId(CUcontext /*context*/, uint32_t* device) {
  *device = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* given) {
  given->pChipName = chip_name;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params* given) {
  given->counterDataSize = 64;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerGetCounterDataInfo(CUpti_RangeProfiler_GetCounterDataInfo_Params* given) {
  given->numTotalRanges = ranges.size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params* given) {
  for (size_t i = 0; i < given->numMetrics; ++i)
    given->pMetricValues[i] = ranges.at(given->rangeIndex)[given->ppMetricNames[i]];
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* given) {
  *given->numStallReasons = kStallReasons.size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* given) {
  for (uint32_t i = 0; i < kStallReasons.size(); ++i) {
    given->stallReasonIndex[i] = 10 + i;
    std::strcpy(given->stallReasons[i], kStallReasons[i]);
  }
  return CUPTI_SUCCESS;
}

/// Gives one instruction at a time, so that the caller must come back for the rest.
CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* given) {
  const std::lock_guard lock(sample_mutex);
  auto& data = *static_cast<CUpti_PCSamplingData*>(given->pcSamplingData);
  data.totalNumPcs = waiting_samples.empty() ? 0 : 1;
  data.remainingNumPcs = waiting_samples.size() - data.totalNumPcs;
  if (waiting_samples.empty()) return CUPTI_SUCCESS;
  const Sampled& sampled = waiting_samples.front();
  CUpti_PCSamplingPCData& place = data.pPcData[0];
  place = {place.size,
           sampled.cubin,
           sampled.offset,
           sampled.symbol,
           0,
           const_cast<char*>(sampled.function),
           kStallReasons.size(),
           place.stallReason};
  for (uint32_t i = 0; i < kStallReasons.size(); ++i) place.stallReason[i] = {10 + i, sampled.counts[i]};
  waiting_samples.pop_front();
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace replay
