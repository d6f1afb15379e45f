// The program's side: starting CUDA, launching, capturing graphs, and NVTX.
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "driver/library.h"
#include "driver/step_labels.h"
#include "profile/replay/replay.h"

namespace replay {
namespace {

// Never destroyed: the injection library calls in at exit.
auto& outcomes = *new std::map<std::string, CUptiResult>;
auto& listened = *new std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>>;
CUpti_CallbackFunc subscriber = nullptr;

void driver_call(CUpti_CallbackId id, CUpti_CallbackData call, void (*work)()) {
  uint64_t shared = 0;
  CUresult result = CUDA_SUCCESS;
  call.functionName = id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx ? "cuLaunchKernelEx" : "";
  call.correlationData = &shared;
  call.functionReturnValue = &result;
  call.callbackSite = CUPTI_API_ENTER;
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  work();
  call.callbackSite = CUPTI_API_EXIT;
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
}

void node_event(CUpti_CallbackId id, int64_t node, int64_t original) {
  CUpti_GraphData graph = {.node = reinterpret_cast<CUgraphNode>(node),
                           .originalNode = reinterpret_cast<CUgraphNode>(original)};
  const CUpti_ResourceData resource = {.resourceDescriptor = &graph};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, id, &resource);
}

}  // namespace

CUptiResult outcome_of(const char* function) {
  return outcomes.contains(function) ? outcomes.at(function) : CUPTI_SUCCESS;
}

void* real_cupti_function(const char* name) {
  static void* const library = [] {
    // The first folder is the loader's own search, which would find this library.
    for (const std::string& folder : ferrule::driver::library_folders()) {
      for (const std::string& place : {folder, folder + "../extras/CUPTI/lib64/"}) {
        if (folder.empty() || dlopen((place + "libnvperf_host.so").c_str(), RTLD_NOW) == nullptr) continue;
        return dlopen((place + "libcupti.so.13").c_str(), RTLD_NOW);
      }
    }
    std::abort();
  }();
  return dlsym(library, name);
}

void call_back(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (listened.contains({domain, id})) subscriber(nullptr, domain, id, data);
}

const char* kept(const char* text) {
  static auto& texts = *new std::set<std::string>;
  return texts.insert(text).first->c_str();
}

extern "C" {

void replay_fail(const char* function, int64_t result) {
  outcomes[function] = static_cast<CUptiResult>(result);
}

/// As the driver does when a program first uses CUDA.
void replay_start() {
  void* library = dlopen(std::getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();
  const CUpti_ResourceData context = {};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &context);
}

/// With a `node` other than 0, the launch is captured as that node of a graph.
void replay_launch(const char* name, int64_t correlation, int64_t node) {
  const CUlaunchConfig config = {8, 2, 1, 128, 1, 1, 1024, reinterpret_cast<CUstream>(node)};
  const cuLaunchKernelEx_params parameters = {&config};
  driver_call(
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
      {.functionParams = &parameters,
       .symbolName = name,
       .correlationId = static_cast<uint32_t>(correlation)},
      node == 0 ? count_kernel : [] {});
  if (node != 0) node_event(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node, 0);
}

void replay_clone_node(int64_t node, int64_t original) {
  node_event(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, node, original);
}
void replay_launch_graph() {
  driver_call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, {}, [] {});
}
void replay_allocate_managed() {
  driver_call(CUPTI_DRIVER_TRACE_CBID_cuMemAllocManaged, {}, [] {});
}

/// As an engine does, where each step reads the one before. An empty name is no step.
void replay_step(int64_t position, const char* name, const char* other_node, int64_t flops) {
  static uint32_t last = 0;
  const char* nodes[] = {other_node, name};
  const ferrule::driver::StepLabel label = {
      static_cast<int>(position), name, "conv", "wgmma", "fp16", nodes, 2, &last, position > 1, true,
      static_cast<double>(flops), 100};
  last = ferrule::driver::profiler_hooks()->label_launches(*name != '\0' ? &label : nullptr);
}

void replay_push(const char* text) { nvtxRangePushA(text); }
void replay_pop() { nvtxRangePop(); }
void replay_name_thread(int64_t thread, const char* name) { nvtxNameOsThreadA(thread, name); }

void replay_other_ranges() {
  const nvtxRangeId_t range = nvtxRangeStartW(L"wide \u00e9\u4e16\U0001F600");
  const nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxDomainRangePushEx(domain, &event);
  nvtxRangeEnd(range);
  nvtxDomainRangePop(domain);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* /*handle*/, CUpti_CallbackFunc callback, void* /*user*/) {
  subscriber = callback;
  return outcome_of(__func__);
}

CUptiResult cuptiEnableCallback(uint32_t /*enable*/, CUpti_SubscriberHandle /*handle*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  listened.insert({domain, id});
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  *id = reinterpret_cast<uint64_t>(node);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) { return REPLAY_REAL(cuptiGetVersion)(version); }

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  return REPLAY_REAL(cuptiGetResultString)(result, text);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  return REPLAY_REAL(cuptiGetCallbackName)(domain, id, name);
}

}  // extern "C"
}  // namespace replay
