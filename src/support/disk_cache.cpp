#include "support/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "ferrule/error.h"
#include "support/cache_folder.h"
#include "support/files.h"
#include "support/hash.h"

namespace ferrule {
namespace {

constexpr size_t kSealLength = 64;

/// An entry starts with this. It covers the key too, so that a file under the wrong name is a miss.
std::string seal_of(std::string_view key, std::string_view value) {
  return digest(key).hex() + digest(value).hex();
}

std::string entry_path(const std::string& folder, std::string_view key) {
  return folder + "/" + digest(key).hex();
}

/// Excludes other writers, threads and processes alike. The system lets go of it if the holder is killed.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder)
      : file_(::open((folder + "/lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666)) {
    while (file_ >= 0 && ::flock(file_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (file_ < 0) return;
    ::flock(file_, LOCK_UN);  // A child forked meanwhile would otherwise keep the lock.
    ::close(file_);
  }

 private:
  int file_;
};

std::string environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const std::string path = entry_path(folder_, key);
    const Bytes entry = read_file(path);
    if (entry.size < kSealLength) return std::nullopt;
    const std::string_view value = entry.view().substr(kSealLength);
    if (!entry.view().starts_with(seal_of(key, value))) return std::nullopt;
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // An entry's time is that of its last use.
    return std::string(value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string DiskCache::insert(std::string_view key, std::string value) const {
  if (folder_.empty()) return value;
  try {
    make_folders(folder_);
    const FolderLock lock(folder_);
    if (std::optional<std::string> earlier = find(key)) return *std::move(earlier);
    write_file(entry_path(folder_, key), {seal_of(key, value), value});
    // A folder that the caller names must keep all that it is given: a timing cache is packed from it.
    if (folder_ == default_cache_folder())
      keep_cache_within(folder_, cache_size_limit(), static_cast<int64_t>(kSealLength + value.size()));
    return value;
  } catch (const Error&) {
    return value;
  }
}

std::string default_cache_folder() {
  cache_size_limit();  // A mistyped limit fails here, before any work, since storing an entry never fails.
  if (std::string folder = environment_value("FERRULE_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification says to ignore a relative path.
  if (const std::string base = environment_value("XDG_CACHE_HOME"); base.starts_with('/')) {
    return base + "/ferrule";
  }
  const std::string home = environment_value("HOME");
  return home.empty() ? "" : home + "/.cache/ferrule";
}

}  // namespace ferrule
