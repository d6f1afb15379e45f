#include "runtime/cuda_executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "expr/traverse.h"
#include "runtime/bound_launch.h"
#include "runtime/loaded_plan.h"
#include "runtime/memory_pool.h"
#include "runtime/step_labeller.h"
#include "runtime/step_stamper.h"
#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// Segments that stay bound, each to its own sizes and addresses.
constexpr size_t kMostBoundSegments = 512;
/// The widest access of any kernel.
constexpr uintptr_t kTensorAlignment = 16;

struct BoundSegment {
  std::vector<void*> addresses;
  std::vector<BoundLaunch> launches;
  driver::Graph graph;
  driver::Graph stamped_graph;
  int64_t last_run = 0;
};

class StreamExecutor final : public CudaExecutor {
 public:
  explicit StreamExecutor(std::shared_ptr<const LoadedPlan> loaded)
      : loaded_(std::move(loaded)),
        plan_(*loaded_->plan),
        failure_flag_(driver::allocate_pinned(sizeof(int32_t))) {
    failure() = 0;
    for (const PlannedSegment& segment : plan_.segments) {
      first_codes_.push_back(static_cast<int32_t>(steps_by_code_.size()));
      for (const PlannedStep& step : segment.steps) steps_by_code_.push_back(&step);
    }
  }

  ~StreamExecutor() override { driver::api().cuStreamSynchronize(stream_.get()); }

  bool shares_host_memory() const override { return false; }
  int device() const override { return loaded_->device; }
  const driver::Stream& stream() const override { return stream_; }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    return pool_->allocate(bytes);
  }

  std::shared_ptr<void> allocate_pinned(int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    return driver::allocate_pinned(bytes);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    stream_.upload(to, from, bytes);
  }

  void download(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    stream_.download(to, from, bytes);
    report_failed_check();
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    stream_.copy(to, from, bytes);
  }

  void run_segment(int segment, std::span<const int64_t> symbols, std::span<void* const> inputs,
                   std::span<void* const> outputs) override {
    const driver::DeviceScope scope(loaded_->device);
    BoundSegment& bound = bound_segment(segment, symbols, inputs, outputs);
    const bool repeated = std::exchange(bound.last_run, ++runs_) != 0;
    if (observer) return run_observed(segment, symbols, bound);
    if (times_steps) return stamper().run(segment, symbols, bound.launches, bound.stamped_graph);
    const auto enqueue = [&] {
      if (profiler_ != nullptr) {
        return enqueue_labelled(plan_.segments[segment], first_codes_[segment], symbols, bound.launches,
                                stream_, plan_.dependent_launch, *profiler_);
      }
      for (const BoundLaunch& launch : bound.launches) launch.enqueue(stream_, plan_.dependent_launch);
    };
    if (profiler_ != nullptr && profiler_->needs_single_launches) return enqueue();
    if (!repeated || !uses_graphs || bound.launches.size() < 2) return enqueue();
    if (!bound.graph) bound.graph = stream_.capture(enqueue);
    stream_.launch(bound.graph);
  }

  void finish() override {
    const driver::DeviceScope scope(loaded_->device);
    stream_.synchronize();
    report_failed_check();
  }

  std::vector<double> time_runs(int runs, const std::function<void()>& enqueue) override {
    const driver::DeviceScope scope(loaded_->device);
    std::vector<double> microseconds = stream_.time(runs, [&](int /*run*/) { enqueue(); });
    report_failed_check();
    return microseconds;
  }

  std::vector<SegmentTimes> take_step_times() override {
    const driver::DeviceScope scope(loaded_->device);
    return stamper().take();
  }

 private:
  StepStamper& stamper() { return stamper_ ? *stamper_ : stamper_.emplace(plan_, stream_); }

  int32_t& failure() { return *static_cast<int32_t*>(failure_flag_.get()); }

  void report_failed_check() {
    const int32_t code = std::exchange(failure(), 0);
    if (code < 0) {
      fail("a wait ran out inside the super kernel that begins with node '{}', so the results are not valid",
           fmt::join(steps_by_code_.at(-code)->info.onnx_nodes, "', '"));
    }
    if (code != 0)
      fail("index out of range in node '{}'", fmt::join(steps_by_code_.at(code)->info.onnx_nodes, "', '"));
  }

  BoundSegment& bound_segment(int segment, std::span<const int64_t> symbols, std::span<void* const> inputs,
                              std::span<void* const> outputs) {
    key_.assign(symbols.begin(), symbols.end());
    key_.push_back(segment);
    for (const auto tensors : {inputs, outputs}) {
      for (void* address : tensors) key_.push_back(reinterpret_cast<intptr_t>(address));
    }
    if (const auto found = bound_.find(key_); found != bound_.end()) return found->second;
    BoundSegment bound = bind(segment, symbols, inputs, outputs);
    if (bound_.size() >= kMostBoundSegments) {
      std::erase_if(bound_, [&](const auto& entry) {
        return entry.second.last_run <= runs_ - static_cast<int64_t>(kMostBoundSegments) / 2;
      });
    }
    return bound_.emplace(key_, std::move(bound)).first->second;
  }

  /// Segments run one after another, so they share the arena.
  void reserve_arena(int64_t bytes) {
    if (arena_ && bytes <= arena_bytes_) return;
    stream_.synchronize();
    bound_.clear();
    arena_.reset();
    arena_ = driver::allocate(bytes);
    arena_bytes_ = bytes;
  }

  BoundSegment bind(int number, std::span<const int64_t> symbols, std::span<void* const> inputs,
                    std::span<void* const> outputs) {
    const PlannedSegment& segment = plan_.segments[number];
    const ArenaPlacement placement = place_in_arena(segment.memory, symbols);
    reserve_arena(placement.bytes);
    BoundSegment bound;
    for (const Buffer& buffer : segment.memory.buffers) {
      void* address = static_cast<char*>(arena_.get()) + placement.offsets[bound.addresses.size()];
      if (buffer.place == Place::Input) address = inputs[buffer.position];
      if (buffer.place == Place::Output) address = outputs[buffer.position];
      if (buffer.place == Place::Constant) address = loaded_->constants.addresses[buffer.position];
      if (reinterpret_cast<uintptr_t>(address) % kTensorAlignment != 0) {
        fail("the GPU address of '{}' is not a multiple of {} bytes", buffer.name, kTensorAlignment);
      }
      bound.addresses.push_back(address);
    }
    int32_t code = first_codes_[number];
    for (const PlannedStep& step : segment.steps) {
      const Launch& launch = choose_variant(step, symbols);
      bound.launches.emplace_back(launch, loaded_->kernels[launch.binary],
                                  Bindings{symbols, bound.addresses, &failure(), code++, scratch_of(launch)});
    }
    return bound;
  }

  void* scratch_of(const Launch& launch) {
    const int bytes = scratch_bytes(launch);
    if (bytes == 0) return nullptr;
    std::shared_ptr<void>& scratch = scratches_[&launch];
    if (!scratch) {
      scratch = driver::allocate(bytes);
      stream_.fill(scratch.get(), 0, bytes);
    }
    return scratch.get();
  }

  void run_observed(int number, std::span<const int64_t> symbols, const BoundSegment& bound) {
    const PlannedSegment& segment = plan_.segments[number];
    std::set<int> on_chip;
    for (size_t step = 0; step < segment.steps.size(); ++step) {
      bound.launches[step].enqueue(stream_, false);
      for (const int buffer : choose_variant(segment.steps[step], symbols).super_kernel.on_chip)
        on_chip.insert(buffer);
      for (const int result : segment.steps[step].info.results) {
        if (on_chip.contains(result)) continue;
        const Buffer& buffer = segment.memory.buffers[result];
        Tensor elements(buffer.dtype, {element_count(evaluate_shape(buffer.shape, symbols))});
        download(elements.mutable_data(), bound.addresses[result], elements.byte_size());
        observer(number, static_cast<int>(step), result, symbols, elements);
      }
    }
  }

  std::shared_ptr<const LoadedPlan> loaded_;
  const Plan& plan_;
  driver::Stream stream_;
  std::shared_ptr<MemoryPool> pool_ = std::make_shared<MemoryPool>();
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  std::map<const Launch*, std::shared_ptr<void>> scratches_;

  std::shared_ptr<void> failure_flag_;
  /// Code 0 means that no check failed.
  std::vector<const PlannedStep*> steps_by_code_ = {nullptr};
  std::vector<int32_t> first_codes_;

  std::map<std::vector<int64_t>, BoundSegment> bound_;
  std::vector<int64_t> key_;
  int64_t runs_ = 0;
  std::optional<StepStamper> stamper_;
  const driver::ProfilerHooks* profiler_ = driver::profiler_hooks();
};

}  // namespace

std::unique_ptr<CudaExecutor> make_executor(std::shared_ptr<const LoadedPlan> plan) {
  const driver::DeviceScope scope(plan->device);
  return std::make_unique<StreamExecutor>(std::move(plan));
}

}  // namespace ferrule::runtime
