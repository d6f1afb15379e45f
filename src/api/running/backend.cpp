#include "api/running/backend.h"

#include <cstring>

#include "schedule/bind.h"
#include "support/files.h"

namespace ferrule::api {

Backend::Backend(Interface interface)
    : interface_(std::move(interface)), input_names_(names_of(interface_.inputs)) {}

Bytes private_copy(std::string_view bytes) {
  const auto memory = std::static_pointer_cast<char>(allocate_host(std::ssize(bytes)));
  if (!bytes.empty()) std::memcpy(memory.get(), bytes.data(), bytes.size());
  return {memory, bytes.size()};
}

runtime::EngineFile read_engine_file(const std::string& path) {
  return runtime::decode_engine_file(private_copy(read_file(path).view()), path);
}

}  // namespace ferrule::api
