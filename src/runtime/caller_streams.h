#pragma once

#include <optional>

struct CUstream_st;

namespace ferrule::runtime {

/// Unset stands for an executor's own stream, and null for the default stream.
using CallerStream = std::optional<CUstream_st*>;

/// What every CudaExecutor also is: it can do a run's work on a stream of the caller's.
class CallerStreams {
 public:
  virtual ~CallerStreams() = default;

  /// Puts all work until `leave` on `stream`, behind that of earlier runs. Throws, and enters nothing, if an
  /// earlier run is known to have failed. Work on the executor's own stream must be finished before `leave`.
  virtual void enter(CallerStream stream) = 0;
  /// After a failure, spare memory is given back, since the run may have asked for far too much.
  virtual void leave(bool failed) = 0;
  /// Waits for the runs that have left, without touching their streams, and throws if one failed.
  virtual void wait() = 0;
};

}  // namespace ferrule::runtime
