#include "support/hash.h"

#include <fmt/core.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ferrule {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Digest digest(const void* data, size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return {hash.high64, hash.low64};
}

}  // namespace ferrule
