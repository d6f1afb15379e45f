// Reads the hardware counters of chosen launches. Such a kernel runs once for each pass that the
// metrics need, with the GPU's memory restored in between.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "driver/metric_catalog.h"
#include "profile/inject/activities.h"
#include "profile/inject/call_driver.h"
#include "profile/inject/cold_start.h"
#include "profile/inject/collector.h"
#include "profile/inject/kernel_names.h"
#include "profile/inject/launches.h"
#include "profile/inject/recording.h"

namespace ferrule::inject {
namespace {

/// Each kernel of a pass is a range. The flush comes first, and the driver may fill memory with kernels too.
constexpr size_t kMostRanges = 4;

/// The wanted metrics that one chip has.
struct ChipSetup {
  ChipSetup(const driver::Cupti& cupti, const std::string& chip, const Settings& settings)
      : catalog(cupti, chip) {
    for (const std::string& metric : settings.metrics) {
      if (catalog.has(metric)) metrics.push_back(metric.c_str());
    }
    config = catalog.configure(metrics);
  }

  driver::MetricCatalog catalog;
  std::vector<const char*> metrics;
  std::vector<uint8_t> config;
};

/// Counts the one launch that is made between its construction and `finish`. CUPTI can make the further
/// passes itself, but leaves no moment at which to flush the caches, which its own copies fill with dirty
/// lines.
class CountedLaunch {
 public:
  CountedLaunch(const driver::Cupti& cupti, ChipSetup& setup, CUcontext context, Measurement identity,
                bool flushes_caches)
      : cupti_(cupti), setup_(setup), measurement_(std::move(identity)) {
    if (flushes_caches) {
      flusher_.emplace(measurement_.device);
      memory_.emplace(cupti, context);
    }
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_Enable_Params, enable, context);
    cupti.cuptiRangeProfilerEnable(&enable);
    profiler_.reset(enable.pRangeProfilerObject, [&cupti](CUpti_RangeProfiler_Object* profiler) {
      FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_Disable_Params, disable, profiler);
      cupti.cuptiRangeProfilerDisable.attempt(&disable);
    });
    const size_t ranges = flushes_caches ? kMostRanges : 1;
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_GetCounterDataSize_Params, room, profiler_.get(),
                             setup.metrics.data(), setup.metrics.size(), ranges,
                             static_cast<uint32_t>(ranges));
    cupti.cuptiRangeProfilerGetCounterDataSize(&room);
    image_.resize(room.counterDataSize);
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_CounterDataImage_Initialize_Params, clear, profiler_.get(),
                             image_.size(), image_.data());
    cupti.cuptiRangeProfilerCounterDataImageInitialize(&clear);
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_SetConfig_Params, config, profiler_.get(),
                             setup.config.size(), setup.config.data(), image_.size(), image_.data(),
                             CUPTI_AutoRange, flushes_caches ? CUPTI_UserReplay : CUPTI_KernelReplay);
    config.maxRangesPerPass = ranges;
    config.numNestingLevels = config.minNestingLevel = config.targetNestingLevel = 1;
    cupti.cuptiRangeProfilerSetConfig(&config);
    start_pass();
  }

  void finish(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    CUresult outcome = *static_cast<CUresult*>(call.functionReturnValue);
    while (!end_pass(outcome) && memory_) {
      memory_->restore();
      try {
        start_pass();
      } catch (const Error&) {
        // The program goes on, and needs the kernel's results.
        launch_again(id, call);
        throw;
      }
      outcome = launch_again(id, call);
    }
    const size_t range = decode();
    measurement_.metrics.assign(setup_.metrics.begin(), setup_.metrics.end());
    measurement_.values = setup_.catalog.evaluate(setup_.metrics, image_, range);
    measurement_.image.assign(image_.begin(), image_.end());
    record(measurement_);
  }

 private:
  void start_pass() {
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_Start_Params, start, profiler_.get());
    cupti_.cuptiRangeProfilerStart(&start);
    if (!flusher_) return;
    // Only now, since starting leaves megabytes of dirty lines, which would pass for the kernel's DRAM
    // writes.
    try {
      flusher_->flush();
    } catch (const Error&) {
      FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_Stop_Params, stop, profiler_.get());
      cupti_.cuptiRangeProfilerStop.attempt(&stop);
      throw;
    }
  }

  /// Fills the image, and gives the launch's range in it.
  size_t decode() {
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_DecodeData_Params, decoding, profiler_.get());
    cupti_.cuptiRangeProfilerDecodeData(&decoding);
    if (!flusher_) return 0;
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_GetCounterDataInfo_Params, found, image_.data(),
                             image_.size());
    cupti_.cuptiRangeProfilerGetCounterDataInfo(&found);
    if (decoding.numOfRangeDropped > 0 || found.numTotalRanges < 2)
      throw Error(
          "CUPTI did not count the launch apart from the flush before it; --cache-control none does without");
    return found.numTotalRanges - 1;
  }

  /// Tells whether it was the last.
  bool end_pass(CUresult launched) {
    FERRULE_CUPTI_PARAMETERS(CUpti_RangeProfiler_Stop_Params, stop, profiler_.get());
    const CUptiResult stopped = cupti_.cuptiRangeProfilerStop.attempt(&stop);
    require_success(launched, "the launch to measure");
    if (stopped != CUPTI_SUCCESS) throw driver::CuptiError(cupti_.cuptiRangeProfilerStop.name, stopped);
    require_success(FERRULE_CALL_DRIVER(cuCtxSynchronize), "the kernel to measure");
    return stop.isAllPassSubmitted != 0;
  }

  const driver::Cupti& cupti_;
  ChipSetup& setup_;
  Measurement measurement_;
  std::optional<CacheFlusher> flusher_;
  std::optional<SavedMemory> memory_;
  std::vector<uint8_t> image_;
  std::shared_ptr<CUpti_RangeProfiler_Object> profiler_;
};

/// Those that copy, set, allocate, map or free memory.
std::vector<CUpti_CallbackId> memory_calls(const driver::Cupti& cupti) {
  std::vector<CUpti_CallbackId> ids;
  for (CUpti_CallbackId id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
    if (call_name(cupti, CUPTI_CB_DOMAIN_DRIVER_API, id).starts_with("cuMem")) ids.push_back(id);
  }
  return ids;
}

class CounterReader final : public Collector {
 public:
  CounterReader(const Subscription& subscription, const Settings& settings)
      : cupti_(subscription.cupti),
        settings_(settings),
        to_skip_(settings.launch_skip),
        to_measure_(settings.launch_count) {
    cupti_.load_companions();
    subscription.listen(CUPTI_CB_DOMAIN_DRIVER_API, kKernelLaunches);
    subscription.listen(CUPTI_CB_DOMAIN_DRIVER_API, kGraphLaunches);
    if (settings.flushes_caches) subscription.listen(CUPTI_CB_DOMAIN_DRIVER_API, memory_calls(cupti_));
  }

  /// Threads take turns from a call's entry to its exit. Otherwise the counters could take another's kernel,
  /// and restoring memory could undo another's copy.
  void on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData& call) override {
    uint64_t& has_turn = *call.correlationData;
    const bool is_launch = std::ranges::count(kKernelLaunches, id) > 0 || is_graph_launch(id);
    if (call.callbackSite == CUPTI_API_ENTER) {
      has_turn = to_measure_ > 0 ? 1 : 0;
      if (has_turn == 0) return;
      turn_.lock();
      if (is_launch && !guarded([&] { enter(id, call); })) to_measure_ = 0;
    } else if (has_turn != 0) {
      if (is_launch && counted_) {
        const bool succeeded = guarded([&] { counted_->finish(id, call); });
        counted_.reset();
        to_measure_ = succeeded ? to_measure_ - 1 : 0;
      }
      turn_.unlock();
    }
  }

 private:
  void enter(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    if (to_measure_ <= 0) return;
    if (is_graph_launch(id)) {
      if (!std::exchange(has_seen_graph_, true)) record(Milestone::GraphPassedOver);
      return;
    }
    if (call.symbolName == nullptr || is_captured(id, call)) return;
    Label label = {.name = call.symbolName, .step = current_step().number};
    // That also records the name, for the message where no launch is chosen.
    const auto [verdict, is_new] = verdicts_.try_emplace(number_of(label));
    if (is_new) verdict->second = matches(label.name);
    if (!verdict->second || to_skip_-- > 0) return;

    FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Initialize_Params, start);
    cupti_.cuptiProfilerInitialize(&start);
    uint32_t device = 0;
    cupti_.cuptiGetDeviceId(call.context, &device);
    FERRULE_CUPTI_PARAMETERS(CUpti_Device_GetChipName_Params, chip, device);
    cupti_.cuptiDeviceGetChipName(&chip);
    ChipSetup& setup = setups_.try_emplace(chip.pChipName, cupti_, chip.pChipName, settings_).first->second;
    label.launch = launch_of(id, call, static_cast<CUdevice>(device));
    counted_.emplace(cupti_, setup, call.context,
                     Measurement{number_of(label), static_cast<int32_t>(device),
                                 static_cast<int64_t>(now_ns()), chip.pChipName},
                     settings_.flushes_caches);
  }

  bool matches(const std::string& kernel) const {
    const auto fits = [this](const std::string& name) { return begins_like(name, settings_.kernel_pattern); };
    const EngineStep* current = current_step().record;
    return kernel_matches(kernel, settings_.kernel_pattern) ||
           (current != nullptr &&
            (fits(current->step.name) || std::ranges::any_of(current->step.onnx_nodes, fits)));
  }

  const driver::Cupti& cupti_;
  const Settings& settings_;
  /// One call of the driver may make another.
  std::recursive_mutex turn_;
  int64_t to_skip_;
  std::atomic<int64_t> to_measure_;
  bool has_seen_graph_ = false;
  /// By label.
  std::map<uint32_t, bool> verdicts_;
  std::map<std::string, ChipSetup> setups_;
  std::optional<CountedLaunch> counted_;
};

}  // namespace

Collector* start_counter_reader(const Subscription& subscription, const Settings& settings) {
  return new CounterReader(subscription, settings);
}

}  // namespace ferrule::inject
