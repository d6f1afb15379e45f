#include "profile/inject/cold_start.h"

#include "profile/inject/call_driver.h"

namespace ferrule::inject {
namespace {

/// For the counters' own buffers. What does not fit on the GPU is saved on the host.
constexpr size_t kMegabytesLeftFree = 512;
/// L2 does not simply drop its oldest line, so one sweep of its size would leave some.
constexpr size_t kSweepsOfL2 = 4;
constexpr unsigned kSweepThreads = 256;

/// A thread takes one piece of the buffer.
struct Sweep {
  const char* target;
  size_t piece_bytes;
  const char* instructions;
};

/// Dropped lines leave L2 empty. Lines that are merely clean change how a kernel's own writes are evicted.
constexpr Sweep kDiscardingSweep = {"sm_80", 128, "discard.global.L2 [place], 128;"};
constexpr Sweep kReadingSweep = {"sm_75", 32, "ld.volatile.global.u32 word, [place];"};

std::string ptx_of(const Sweep& sweep) {
  return std::string(".version 7.4\n.target ") + sweep.target + R"(
.address_size 64
.visible .entry ferrule_flush(.param .u64 buffer) {
  .reg .b32 block, thread, word;
  .reg .b64 place;
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 thread, block, )" +
         std::to_string(kSweepThreads) + R"(, thread;
  ld.param.u64 place, [buffer];
  mad.wide.u32 place, thread, )" +
         std::to_string(sweep.piece_bytes) + ", place;\n  " + sweep.instructions + "\n  ret;\n}\n";
}

}  // namespace

SavedMemory::SavedMemory(const driver::Cupti& cupti, CUcontext context) {
  const std::string path = cupti.path.substr(0, cupti.path.rfind('/') + 1) + "libcheckpoint.so";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw Error(std::string(dlerror()) + "; it comes with CUPTI, and --cache-control none does without it");
  const auto find = [&](const char* name) {
    return Function{name, reinterpret_cast<decltype(Function::pointer)>(dlsym(library, name))};
  };
  restore_ = find("cuptiCheckpointRestore");
  free_ = find("cuptiCheckpointFree");
  using NV::Cupti::Checkpoint::CUpti_Checkpoint;
  checkpoint_ = {CUpti_Checkpoint_STRUCT_SIZE, context, kMegabytesLeftFree};
  FERRULE_REQUIRE_DRIVER(cuCtxSynchronize);
  find("cuptiCheckpointSave")(&checkpoint_);
}

SavedMemory::~SavedMemory() { free_.attempt(&checkpoint_); }

void SavedMemory::restore() {
  FERRULE_REQUIRE_DRIVER(cuCtxSynchronize);
  restore_(&checkpoint_);
}

CacheFlusher::CacheFlusher(CUdevice device) {
  int major = 0;
  int l2_bytes = 0;
  FERRULE_REQUIRE_DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  FERRULE_REQUIRE_DRIVER(cuDeviceGetAttribute, &l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device);
  can_discard_ = major >= 8;
  bytes_ = kSweepsOfL2 * static_cast<size_t>(l2_bytes);
  if (FERRULE_CALL_DRIVER(cuMemAlloc, &buffer_, bytes_) != CUDA_SUCCESS) {
    throw Error("the GPU lacks the " + std::to_string(bytes_ >> 20) +
                " MiB that flushing its caches takes; --cache-control none does without");
  }
}

CacheFlusher::~CacheFlusher() { FERRULE_CALL_DRIVER(cuMemFree, buffer_); }

void CacheFlusher::flush() const {
  const Sweep& sweep = can_discard_ ? kDiscardingSweep : kReadingSweep;
  // Loading code is what makes the driver invalidate the instruction caches.
  CUmodule module = nullptr;
  FERRULE_REQUIRE_DRIVER(cuModuleLoadData, &module, ptx_of(sweep).c_str());
  const std::shared_ptr<void> unload(nullptr, [&](void*) { FERRULE_CALL_DRIVER(cuModuleUnload, module); });
  CUfunction kernel = nullptr;
  FERRULE_REQUIRE_DRIVER(cuModuleGetFunction, &kernel, module, "ferrule_flush");
  if (can_discard_) FERRULE_REQUIRE_DRIVER(cuMemsetD8, buffer_, 0, bytes_);
  CUdeviceptr buffer = buffer_;
  void* argument = &buffer;
  const auto blocks = static_cast<unsigned>(bytes_ / sweep.piece_bytes / kSweepThreads);
  FERRULE_REQUIRE_DRIVER(cuLaunchKernel, kernel, blocks, 1, 1, kSweepThreads, 1, 1, 0, nullptr, &argument,
                         nullptr);
  FERRULE_REQUIRE_DRIVER(cuCtxSynchronize);
}

}  // namespace ferrule::inject
