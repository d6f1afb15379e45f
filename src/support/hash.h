#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace ferrule {

/// 128 bits of XXH3: wide enough to stand for the content itself.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  auto operator<=>(const Digest&) const = default;
  std::string hex() const;
};

Digest digest(const void* data, size_t bytes);
inline Digest digest(std::string_view text) { return digest(text.data(), text.size()); }

}  // namespace ferrule
