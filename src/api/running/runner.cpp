#include "api/running/runner.h"

#include "api/running/caller_arrays.h"

namespace ferrule::api {

Runner::Runner(std::shared_ptr<const Backend> backend)
    : backend_(std::move(backend)), workspace_(backend_->make_workspace()) {}

Workspace::Session Runner::session_for(std::span<const ArrayView* const> inputs,
                                       runtime::CallerStream stream) {
  if (backend_->schedule() != nullptr) return workspace_->session_for({});
  // The session may be replaced, and a failure of its last run must not go with it.
  wait();
  streams_ = nullptr;
  return workspace_->session_for(values_on_host(backend_->interface(), inputs, stream.value_or(nullptr)));
}

std::vector<Array> Runner::run(const Inputs& inputs, const Outputs& outputs, runtime::CallerStream stream) {
  CallerArrays arrays(*backend_, inputs, outputs);
  const Workspace::Session session = session_for(arrays.inputs(), stream);
  if (streams_ == nullptr) streams_ = dynamic_cast<runtime::CallerStreams*>(&session.executor);
  if (streams_ == nullptr) return arrays.run(session, true);

  streams_->enter(stream);
  std::vector<Array> results;
  try {
    results = arrays.run(session, !stream);
  } catch (...) {
    streams_->leave(true);
    throw;
  }
  streams_->leave(false);
  return results;
}

void Runner::wait() {
  if (streams_ != nullptr) streams_->wait();
}

}  // namespace ferrule::api
