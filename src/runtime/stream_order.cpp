#include "runtime/stream_order.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// A caller may make a new stream for every run.
constexpr size_t kMostPools = 8;

}  // namespace

void StreamOrder::enter(CallerStream stream) {
  if (!stream) return;
  const driver::Stream callers(*stream);
  const bool capturing = callers.is_capturing();
  const uint64_t id = capturing ? own_id_ : callers.id();
  // A graph cannot wait for an event outside it. Its owner orders its replays.
  if (!capturing && pending_on_ && pending_on_ != id) last_run_.hold(callers.get());
  current_ = callers;
  current_id_ = id;
  capturing_ = capturing;
}

void StreamOrder::leave() {
  const driver::Stream left = std::exchange(current_, own_);
  const uint64_t id = std::exchange(current_id_, own_id_);
  capturing_ = false;
  if (id == own_id_) return;
  last_run_.record(left.get());
  pending_on_ = id;
}

void StreamOrder::wait() {
  if (!pending_on_) return;
  last_run_.wait();
  pending_on_.reset();
}

void StreamOrder::refuse_capture(std::string_view why) const {
  if (capturing_) fail("the run cannot be captured in a CUDA graph, since it {}", why);
}

std::shared_ptr<void> StreamOrder::allocate(int64_t bytes) {
  refuse_capture("needs memory for an array: give every input and output on the GPU, aligned to 256 bytes");
  const auto found = std::ranges::find(pools_, current_id_, &Pool::stream_id);
  if (found != pools_.end()) {
    pools_.splice(pools_.begin(), pools_, found);
  } else {
    pools_.push_front({current_id_});
    if (pools_.size() > kMostPools) pools_.pop_back();
  }
  return pools_.front().memory->allocate(bytes);
}

void StreamOrder::trim() {
  for (const Pool& pool : pools_) pool.memory->trim();
}

}  // namespace ferrule::runtime
