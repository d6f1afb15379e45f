#pragma once

#include <memory>
#include <vector>

#include "api/running/backend.h"
#include "runtime/caller_streams.h"

namespace ferrule::api {

/// What is behind a Context.
class Runner {
 public:
  explicit Runner(std::shared_ptr<const Backend> backend);

  /// With a stream it is Context::enqueue, and without one Context::run.
  std::vector<Array> run(const Inputs& inputs, const Outputs& outputs, runtime::CallerStream stream);
  void wait();

 private:
  Workspace::Session session_for(std::span<const ArrayView* const> inputs, runtime::CallerStream stream);

  std::shared_ptr<const Backend> backend_;
  std::unique_ptr<Workspace> workspace_;
  /// Of the latest session. Null on the CPU.
  runtime::CallerStreams* streams_ = nullptr;
};

}  // namespace ferrule::api
