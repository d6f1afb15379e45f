#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <limits>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace ferrule {
namespace {

/// A container sees every core of its host, but may use only its quota of them.
int64_t cores_in_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream limit("/sys/fs/cgroup/cpu.max"); limit) {
    limit >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : std::numeric_limits<int>::max();
}

}  // namespace

int available_cores() {
  static const int64_t quota = cores_in_quota();
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(std::clamp<int64_t>(cores, 1, quota));
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_index = count;
  const auto take_work = [&] {
    for (int64_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        next = count;
        // The lowest index wins, so that the error does not depend on timing.
        const std::lock_guard lock(failure_mutex);
        if (i < failed_index) {
          failed_index = i;
          failure = std::current_exception();
        }
      }
    }
  };

  {
    std::vector<std::jthread> helpers;
    const int64_t threads = std::min<int64_t>(count, available_cores());
    for (int64_t i = 1; i < threads; ++i) {
      try {
        helpers.emplace_back(take_work);
      } catch (const std::system_error&) {
        break;  // The threads that did start do all the work.
      }
    }
    take_work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferrule
