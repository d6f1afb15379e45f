#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

/// Checksummed entries in a folder, one file each, shared safely by threads and processes.
/// A cache never fails a build: a damaged entry is a miss, and an unwritable folder stores nothing.
class DiskCache {
 public:
  /// An empty `folder` turns the cache off.
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}

  std::optional<std::string> find(std::string_view key) const;
  /// The first writer of a key wins, so that racing builds agree. Returns what the cache now holds.
  std::string insert(std::string_view key, std::string value) const;

 private:
  std::string folder_;
};

/// $FERRULE_CACHE_DIR, else $XDG_CACHE_HOME/ferrule, else ~/.cache/ferrule; empty if none is set.
std::string default_cache_folder();

}  // namespace ferrule
