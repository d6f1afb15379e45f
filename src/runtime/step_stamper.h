// Times the steps of a graph with the driver alone.
//
// Under dependent launch a kernel starts early and waits, so its own duration overlaps its neighbours', and
// an event between two kernels would end that overlap. Instead a kernel of one thread follows each step. It
// lets the next step start at once, waits for its own to end, and writes down the GPU's clock.
// A super kernel's time is shared out by the ticks that it counts for its members.
#pragma once

#include <span>
#include <vector>

#include "runtime/bound_launch.h"
#include "schedule/step_clock.h"

namespace ferrule::runtime {

/// Is made and used inside a DeviceScope.
class StepStamper {
 public:
  StepStamper(const Plan& plan, const driver::Stream& stream);

  /// Runs a segment with stamps. `graph` is captured if it is null.
  void run(int segment, std::span<const int64_t> symbols, std::span<const BoundLaunch> launches,
           driver::Graph& graph);

  /// The times are less the cost of a stamp.
  std::vector<SegmentTimes> take();

 private:
  void enqueue_stamp(size_t slot) const;
  std::vector<int64_t> read_stamps(size_t count) const;
  double measure_stamp_ns() const;
  void finish_last_run();

  const driver::Stream& stream_;
  bool dependent_;
  driver::Kernel kernel_;
  std::shared_ptr<void> stamps_;
  std::shared_ptr<void> member_ticks_;
  /// For each launch of the last run, the steps whose work it did.
  std::vector<int> launch_steps_;
  double stamp_ns_ = 0;
  std::vector<SegmentTimes> times_;
  /// The stamps of the last of `times_` are still on the device.
  bool is_waiting_ = false;
};

}  // namespace ferrule::runtime
