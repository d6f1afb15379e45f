#include "support/stopping.h"

#include <memory>
#include <mutex>

namespace ferrule {

Reporter stoppable(Reporter reporter, const std::function<bool()>& should_stop) {
  if (!should_stop) return reporter;
  reporter.stop_if_asked = [should_stop, mutex = std::make_shared<std::mutex>()] {
    const std::lock_guard lock(*mutex);
    if (should_stop()) throw BuildStopped();
  };
  reporter.progress = [show = std::move(reporter.progress), stop_if_asked = reporter.stop_if_asked](
                          std::string_view stage, int64_t done, int64_t total) {
    show(stage, done, total);
    stop_if_asked();
  };
  return reporter;
}

}  // namespace ferrule
