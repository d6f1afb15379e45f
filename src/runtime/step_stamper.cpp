#include "runtime/step_stamper.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// The first stamps of a graph also wait for its launch.
constexpr size_t kLeadingStamps = 2;
constexpr size_t kCalibrationStamps = 128;
constexpr int kCalibrationRuns = 9;

/// As PTX, which the driver compiles by itself.
std::string stamp_source(bool dependent) {
  return fmt::format(R"({}
.address_size 64
.visible .entry ferrule_stamp(.param .u64 slot) {{
  .reg .u64 address, now;
  ld.param.u64 address, [slot];
  {}
  mov.u64 now, %globaltimer;
  st.global.u64 [address], now;
  ret;
}})",
                     dependent ? ".version 7.8\n.target sm_90" : ".version 6.3\n.target sm_75",
                     dependent ? "griddepcontrol.launch_dependents;\n  griddepcontrol.wait;" : "");
}

}  // namespace

StepStamper::StepStamper(const Plan& plan, const driver::Stream& stream)
    : stream_(stream), dependent_(plan.dependent_launch), kernel_(stamp_source(dependent_), "ferrule_stamp") {
  // Otherwise a waiting stamp would keep a step that needs shared memory off its multiprocessor.
  driver::check(
      driver::api().cuFuncSetAttribute(kernel_.function(), CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                       CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
      "preparing to time steps");
  size_t most_steps = kCalibrationStamps;
  for (const PlannedSegment& segment : plan.segments) most_steps = std::max(most_steps, segment.steps.size());
  stamps_ = driver::allocate(static_cast<int64_t>((most_steps + kLeadingStamps) * sizeof(int64_t)));
  member_ticks_ = driver::allocate(static_cast<int64_t>(most_steps * sizeof(uint64_t)));
  stamp_ns_ = measure_stamp_ns();
}

void StepStamper::enqueue_stamp(size_t slot) const {
  CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream_.get(), &attribute, dependent_ ? 1U : 0U};
  int64_t* address = static_cast<int64_t*>(stamps_.get()) + slot;
  void* argument = &address;
  driver::check(driver::api().cuLaunchKernelEx(&config, kernel_.function(), &argument, nullptr),
                "timing a step");
}

std::vector<int64_t> StepStamper::read_stamps(size_t count) const {
  std::vector<int64_t> stamps(count);
  stream_.download(stamps.data(), static_cast<int64_t*>(stamps_.get()) + kLeadingStamps - 1,
                   static_cast<int64_t>(count * sizeof(int64_t)));
  return stamps;
}

double StepStamper::measure_stamp_ns() const {
  const driver::Graph chain = stream_.capture([&] {
    for (size_t slot = 0; slot < kLeadingStamps + kCalibrationStamps; ++slot) enqueue_stamp(slot);
  });
  std::vector<int64_t> spans;
  for (int run = 0; run < kCalibrationRuns; ++run) {
    stream_.launch(chain);
    const std::vector<int64_t> stamps = read_stamps(kCalibrationStamps + 1);
    spans.push_back(stamps.back() - stamps.front());
  }
  std::sort(spans.begin(), spans.end());
  return static_cast<double>(spans[spans.size() / 2]) / kCalibrationStamps;
}

void StepStamper::run(int segment, std::span<const int64_t> symbols, std::span<const BoundLaunch> launches,
                      driver::Graph& graph) {
  finish_last_run();
  if (!graph) {
    graph = stream_.capture([&] {
      size_t slot = 0;
      while (slot < kLeadingStamps) enqueue_stamp(slot++);
      auto* ticks = static_cast<uint64_t*>(member_ticks_.get());
      for (const BoundLaunch& launch : launches) {
        launch.timing_members(ticks++).enqueue(stream_, dependent_);
        if (launch.steps() > 0) enqueue_stamp(slot++);
      }
    });
  }
  launch_steps_.clear();
  for (const BoundLaunch& launch : launches) {
    if (launch.steps() > 0) launch_steps_.push_back(launch.steps());
  }
  if (launch_steps_.size() < launches.size())
    stream_.fill(member_ticks_.get(), 0, static_cast<int64_t>(launches.size() * sizeof(uint64_t)));
  stream_.launch(graph);
  times_.push_back({segment, {symbols.begin(), symbols.end()}, std::vector<double>(launches.size())});
  is_waiting_ = true;
}

void StepStamper::finish_last_run() {
  if (!std::exchange(is_waiting_, false)) return;
  std::vector<double>& step_ns = times_.back().step_ns;
  const std::vector<int64_t> stamps = read_stamps(launch_steps_.size() + 1);
  std::vector<uint64_t> ticks(step_ns.size());
  if (launch_steps_.size() < ticks.size())
    stream_.download(ticks.data(), member_ticks_.get(),
                     static_cast<int64_t>(ticks.size() * sizeof(uint64_t)));
  for (size_t launch = 0, first = 0; launch < launch_steps_.size(); first += launch_steps_[launch++]) {
    const double whole = std::max(static_cast<double>(stamps[launch + 1] - stamps[launch]) - stamp_ns_, 0.0);
    const std::span own = std::span(ticks).subspan(first, launch_steps_[launch]);
    const double total = std::accumulate(own.begin(), own.end(), 0.0);
    step_ns[first] = whole;
    for (size_t member = 0; member < own.size() && total > 0; ++member)
      step_ns[first + member] = whole * static_cast<double>(own[member]) / total;
  }
}

std::vector<SegmentTimes> StepStamper::take() {
  finish_last_run();
  return std::exchange(times_, {});
}

}  // namespace ferrule::runtime
