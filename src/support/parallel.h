#pragma once

#include <cstdint>
#include <functional>

namespace ferrule {

/// The cores that this process may use.
int available_cores();

/// Calls `work(i)` for each i in [0, count) on up to `available_cores()` short-lived threads, and rethrows
/// the first exception. For coarse work at build time.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace ferrule
