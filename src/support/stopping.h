// Ends a build early when the host asks for that.
#pragma once

#include <exception>
#include <functional>

#include "support/reporter.h"

namespace ferrule {

/// No Error, so that no stage takes it for a fault of the model and tries another way.
class BuildStopped : public std::exception {
 public:
  const char* what() const noexcept override { return "the build was stopped"; }
};

/// Makes `stop_if_asked`, and each report of progress, throw BuildStopped once `should_stop` returns true.
/// Threads may call the result's `stop_if_asked` at once. An empty `should_stop` changes nothing.
Reporter stoppable(Reporter reporter, const std::function<bool()>& should_stop);

}  // namespace ferrule
