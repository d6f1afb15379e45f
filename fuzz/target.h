// What the fuzz targets share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>

#include "ferrule/error.h"
#include "support/bytes.h"

namespace ferrule::fuzz {

/// A copy of just the right size, so that AddressSanitizer sees a read of one byte too many.
inline Bytes exact_copy(std::string_view data) {
  const std::shared_ptr<char> memory(static_cast<char*>(std::malloc(data.size())), std::free);
  if (!data.empty()) std::memcpy(memory.get(), data.data(), data.size());
  return {memory, data.size()};
}

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Bad input may only be refused. Any other exception is a finding, and so is an internal error.
template <class Work>
void expect_success_or_refusal(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("internal error, please report it") == std::string_view::npos)
      return;
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
  }
}

}  // namespace ferrule::fuzz
