#pragma once

#include <list>
#include <memory>
#include <string_view>

#include "driver/handles.h"
#include "runtime/caller_streams.h"
#include "runtime/memory_pool.h"

namespace ferrule::runtime {

/// The stream that an executor's work goes to, which may change from run to run. Runs share an arena, so each
/// starts behind the one before. No stream of the caller's is touched after its run, since it may be gone.
/// Is made and used inside a DeviceScope.
class StreamOrder {
 public:
  StreamOrder() = default;
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;

  const driver::Stream& own() const { return own_; }
  const driver::Stream& current() const { return current_; }

  void enter(CallerStream stream);
  void leave();
  /// For all runs that have left.
  void wait();

  /// Whether the caller is recording the current stream into a graph of its own.
  bool is_capturing() const { return capturing_; }
  /// For what such a graph cannot replay. `why` completes "the run cannot be captured, since it ...".
  void refuse_capture(std::string_view why) const;

  /// Once let go, the memory serves only the current stream, whose order makes that safe.
  std::shared_ptr<void> allocate(int64_t bytes);
  /// Frees the memory that nobody holds.
  void trim();

 private:
  struct Pool {
    uint64_t stream_id = 0;
    std::shared_ptr<MemoryPool> memory = std::make_shared<MemoryPool>();
  };

  driver::Stream own_;
  uint64_t own_id_ = own_.id();
  driver::Stream current_ = own_;
  uint64_t current_id_ = own_id_;
  bool capturing_ = false;

  /// Follows the last run on a stream of the caller's.
  driver::Event last_run_ = driver::Event::for_ordering();
  /// The stream of that run, until it has been waited for.
  std::optional<uint64_t> pending_on_;
  /// The most recently used first.
  std::list<Pool> pools_;
};

}  // namespace ferrule::runtime
