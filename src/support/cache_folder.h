// The upkeep of a DiskCache's folder. It may hold other files too: they are never counted or removed.
#pragma once

#include <cstdint>
#include <string>

namespace ferrule {

struct CacheUsage {
  int64_t entries = 0;
  /// Each entry counts as whole blocks of the disk.
  int64_t bytes = 0;
};

/// The most that the default folder may hold: $FERRULE_CACHE_SIZE, else 2 GiB. Fails if that is no size.
int64_t cache_size_limit();

/// A folder that does not exist is empty.
CacheUsage cache_usage(const std::string& folder);

/// Removes the least recently used entries until at most `bytes` are left, and returns what it removed.
/// Others may use the folder meanwhile: an entry that has gone is a miss.
CacheUsage trim_cache(const std::string& folder, int64_t bytes);

/// Call it after each new entry of `size` bytes. It trims the folder often enough that this process never
/// takes it past `limit`.
void keep_cache_within(const std::string& folder, int64_t limit, int64_t size);

}  // namespace ferrule
