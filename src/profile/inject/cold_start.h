// Lets every pass of a measured kernel start from the same memory, and from empty caches.
#pragma once

#include <cupti_checkpoint.h>

#include <memory>

#include "driver/cupti.h"

namespace ferrule::inject {

/// The memory of a context at one moment, by CUPTI's checkpoint library.
class SavedMemory {
 public:
  SavedMemory(const driver::Cupti& cupti, CUcontext context);
  SavedMemory(const SavedMemory&) = delete;
  SavedMemory& operator=(const SavedMemory&) = delete;
  ~SavedMemory();

  void restore();

 private:
  using Checkpoint = NV::Cupti::Checkpoint::CUpti_Checkpoint;
  using Function = driver::CuptiFunction<CUptiResult (*)(Checkpoint*)>;

  Checkpoint checkpoint_ = {};
  Function restore_;
  Function free_;
};

/// For this thread's context.
class CacheFlusher {
 public:
  explicit CacheFlusher(CUdevice device);
  CacheFlusher(const CacheFlusher&) = delete;
  CacheFlusher& operator=(const CacheFlusher&) = delete;
  ~CacheFlusher();

  /// Leaves nothing of the program in L2 or the instruction caches, and no line that must be written back.
  void flush() const;

 private:
  bool can_discard_ = false;
  size_t bytes_ = 0;
  CUdeviceptr buffer_ = 0;
};

}  // namespace ferrule::inject
