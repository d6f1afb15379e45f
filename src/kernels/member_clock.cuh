// Shares out a super kernel's time among its members, when a profile asks for that.
#pragma once

#include "scalar.cuh"

namespace ferrule {

/// One thread of each block keeps one with the launch's MemberTicks. The others pass null, as do all when
/// nothing is timed.
class MemberClock {
 public:
  explicit MemberClock(u64* ticks) : ticks_(ticks) { restart(); }

  void restart() {
    if (ticks_ != nullptr) last_ = now();
  }

  /// Gives `member` the time since the last lap or restart, `weight` times.
  void lap(int member, u32 weight = 1) {
    if (ticks_ == nullptr) return;
    const u32 time = now();
    atomicAdd(ticks_ + member, u64{time - last_} * weight);
    last_ = time;
  }

 private:
  static u32 now() { return static_cast<u32>(clock64()); }

  u64* ticks_;
  u32 last_ = 0;
};

}  // namespace ferrule
