#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "expr/tensor.h"

namespace ferrule {

/// Sees a buffer just after `step` wrote it: its elements as they lie in memory, as a tensor of rank 1.
using StepObserver =
    std::function<void(int segment, int step, int buffer, std::span<const int64_t> symbols, const Tensor&)>;

/// A device as a schedule sees it. Work is done in the order of the calls, but may still be running when a
/// call returns. One thread uses an executor at a time.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Whether the host can read and write this device's memory, so that tensors need no upload.
  virtual bool shares_host_memory() const = 0;
  /// Never null. The memory may be let go while work that uses it is still queued.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  /// `from` may be reused when the call returns, unless it is page-locked: then after `finish`.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  /// Waits for earlier work, as `finish` does.
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

  /// `symbols` has an entry for every symbol; those not bound yet hold their lower bound.
  virtual void run_segment(int segment, std::span<const int64_t> symbols, std::span<void* const> inputs,
                           std::span<void* const> outputs) = 0;
  /// Waits for all work. This call or an earlier one throws, naming the ONNX nodes, if a Check failed.
  virtual void finish() = 0;

  /// While set, steps run one at a time.
  StepObserver observer;
};

}  // namespace ferrule
