#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>

#include "cpu/thread_pool.h"
#include "ir/program.h"

namespace ferrule::cpu {

/// What a step runs on.
struct Launch {
  std::span<const int64_t> symbols;
  /// The memory of each of the step's slots.
  std::span<void* const> slots;
  /// The step's domain, which is not empty.
  const Dims& domain;
  ThreadPool& pool;
};

/// Thrown where the condition of a Check is false. The executor knows which nodes to name.
struct FailedCheck : std::exception {};

/// A step made ready to run. Its results do not depend on how many threads share the work.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual std::string tactic() const = 0;
  virtual void run(const Launch& launch) const = 0;
};

class PackedWeights;

// A kernel refers to its step, which must outlive it.
std::unique_ptr<Kernel> map_kernel(const Segment& segment, const Step& step);
std::unique_ptr<Kernel> scatter_kernel(const Segment& segment, const Step& step);
std::unique_ptr<Kernel> reduce_kernel(const Segment& segment, const Step& step, const Reduce& reduce);
std::unique_ptr<Kernel> sort_kernel(const Segment& segment, const Step& step);
std::unique_ptr<Kernel> prefix_kernel(const Segment& segment, const Step& step);

// These give null for a step that they cannot do, or cannot do faster than a reduction would.
std::unique_ptr<Kernel> matmul_kernel(const Segment& segment, const Step& step, PackedWeights& weights);
std::unique_ptr<Kernel> conv_kernel(const Segment& segment, const Step& step, PackedWeights& weights);
std::unique_ptr<Kernel> depthwise_kernel(const Segment& segment, const Step& step);

}  // namespace ferrule::cpu
