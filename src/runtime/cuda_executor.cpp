#include "runtime/cuda_executor.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <set>
#include <utility>

#include "expr/traverse.h"
#include "runtime/segment_binder.h"
#include "runtime/step_labeller.h"
#include "runtime/step_stamper.h"
#include "support/error.h"

namespace ferrule::runtime {
namespace {

class StreamExecutor final : public CudaExecutor, public CallerStreams {
 public:
  explicit StreamExecutor(std::shared_ptr<const LoadedPlan> loaded)
      : loaded_(std::move(loaded)),
        plan_(*loaded_->plan),
        failure_flag_(std::static_pointer_cast<int32_t>(driver::allocate_pinned(sizeof(int32_t)))),
        binder_(*loaded_, streams_, failure_flag_.get(), first_codes_) {
    failure() = 0;
    for (const PlannedSegment& segment : plan_.segments) {
      first_codes_.push_back(static_cast<int32_t>(steps_by_code_.size()));
      for (const PlannedStep& step : segment.steps) steps_by_code_.push_back(&step);
    }
  }

  ~StreamExecutor() override {
    try {
      const driver::DeviceScope scope(loaded_->device);
      streams_.wait();
      stream().synchronize();
    } catch (const Error&) {
      // Nothing runs any more after a fault, or once the driver has shut down.
    }
  }

  bool shares_host_memory() const override { return false; }
  int device() const override { return loaded_->device; }
  const driver::Stream& stream() const override { return streams_.current(); }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    return streams_.allocate(bytes);
  }

  std::shared_ptr<void> allocate_pinned(int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    return driver::allocate_pinned(bytes);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    stream().upload(to, from, bytes);
  }

  void download(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    streams_.refuse_capture("reads values back to the host");
    stream().download(to, from, bytes);
    report_failed_check();
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    const driver::DeviceScope scope(loaded_->device);
    stream().copy(to, from, bytes);
  }

  void run_segment(int segment, std::span<const int64_t> symbols, std::span<void* const> inputs,
                   std::span<void* const> outputs) override {
    const driver::DeviceScope scope(loaded_->device);
    BoundSegment& bound = binder_.bind(segment, symbols, inputs, outputs);
    if (observer) return run_observed(segment, symbols, bound);
    if (times_steps) return stamper().run(segment, symbols, bound.launches, bound.stamped_graph);
    const bool single = (profiler_ != nullptr && profiler_->needs_single_launches) || streams_.is_capturing();
    if (single || !bound.repeated || !uses_graphs || bound.launches.size() < 2)
      return enqueue(segment, symbols, bound, stream());
    if (!bound.graph.executable) capture(segment, symbols, bound);
    stream().launch(bound.graph.executable);
  }

  void finish() override {
    if (streams_.is_capturing()) return;
    const driver::DeviceScope scope(loaded_->device);
    stream().synchronize();
    report_failed_check();
  }

  void enter(CallerStream stream) override {
    const driver::DeviceScope scope(loaded_->device);
    // The executor's own stream is for runs that wait anyway.
    if (!stream || failure() != 0) {
      streams_.wait();
      report_failed_check("an earlier run failed, so this one was not started: ");
    }
    streams_.enter(stream);
  }

  void leave(bool failed) override {
    const driver::DeviceScope scope(loaded_->device);
    if (failed && !streams_.is_capturing()) streams_.trim();
    streams_.leave();
  }

  void wait() override {
    const driver::DeviceScope scope(loaded_->device);
    streams_.wait();
    report_failed_check();
  }

  std::vector<double> time_runs(int runs, const std::function<void()>& enqueue) override {
    const driver::DeviceScope scope(loaded_->device);
    std::vector<double> microseconds = timer_.time(runs, [&](int /*run*/) { enqueue(); });
    report_failed_check();
    return microseconds;
  }

  std::vector<SegmentTimes> take_step_times() override {
    const driver::DeviceScope scope(loaded_->device);
    return stamper().take();
  }

 private:
  StepStamper& stamper() { return stamper_ ? *stamper_ : stamper_.emplace(plan_, streams_.own()); }

  /// Kernels may be writing it.
  std::atomic_ref<int32_t> failure() { return std::atomic_ref(*failure_flag_); }

  void report_failed_check(std::string_view preface = "") {
    const int32_t code = failure();
    if (code == 0) return;
    failure() = 0;
    const std::string nodes =
        fmt::to_string(fmt::join(steps_by_code_.at(std::abs(code))->info.onnx_nodes, "', '"));
    if (code > 0) fail("{}index out of range in node '{}'", preface, nodes);
    fail("{}a wait ran out inside the super kernel that begins with node '{}', so the results are not valid",
         preface, nodes);
  }

  void enqueue(int segment, std::span<const int64_t> symbols, const BoundSegment& bound,
               const driver::Stream& on) {
    if (profiler_ != nullptr) {
      return enqueue_labelled(plan_.segments[segment], first_codes_[segment], symbols, bound.launches, on,
                              plan_.dependent_launch, *profiler_);
    }
    for (const BoundLaunch& launch : bound.launches) launch.enqueue(on, plan_.dependent_launch);
  }

  /// On the executor's own stream, since the default stream cannot be captured.
  void capture(int segment, std::span<const int64_t> symbols, BoundSegment& bound) {
    const driver::Stream& own = streams_.own();
    std::vector<CUgraphNode> nodes;
    bound.graph = own.capture_editable([&] {
      if (profiler_ != nullptr) return enqueue(segment, symbols, bound, own);
      for (const BoundLaunch& launch : bound.launches) {
        launch.enqueue(own, plan_.dependent_launch);
        nodes.push_back(own.last_captured_node());
      }
    });
    bound.nodes = std::move(nodes);
  }

  void run_observed(int number, std::span<const int64_t> symbols, const BoundSegment& bound) {
    const PlannedSegment& segment = plan_.segments[number];
    std::set<int> on_chip;
    for (size_t step = 0; step < segment.steps.size(); ++step) {
      bound.launches[step].enqueue(stream(), false);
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
  StreamOrder streams_;
  /// The executor's own stream, with the events that time it.
  driver::Stream timer_ = streams_.own();

  std::shared_ptr<int32_t> failure_flag_;
  /// Code 0 means that no check failed.
  std::vector<const PlannedStep*> steps_by_code_ = {nullptr};
  std::vector<int32_t> first_codes_;

  SegmentBinder binder_;
  std::optional<StepStamper> stamper_;
  const driver::ProfilerHooks* profiler_ = driver::profiler_hooks();
};

}  // namespace

std::unique_ptr<CudaExecutor> make_executor(std::shared_ptr<const LoadedPlan> plan) {
  const driver::DeviceScope scope(plan->device);
  return std::make_unique<StreamExecutor>(std::move(plan));
}

}  // namespace ferrule::runtime
