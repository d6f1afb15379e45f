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
void expect_success_or_refusal(std::string_view input, const Work& work) {
  // A message may quote the input, and libFuzzer soon learns to put these words there.
  const auto has_marker = [](std::string_view text) {
    return text.find("internal error") != std::string_view::npos;
  };
  try {
    work();
  } catch (const Error& error) {
    if (!has_marker(error.what()) || has_marker(input)) return;
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
  }
}

}  // namespace ferrule::fuzz
