#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace ferrule::runtime {

/// Device memory for work on one stream. A released block is handed out again at once, which the stream's
/// order makes safe. Equal requests get equal addresses, so captured graphs stay valid from run to run.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  /// Inside a DeviceScope. The pool must be owned by a shared_ptr.
  std::shared_ptr<void> allocate(int64_t bytes);

  /// Frees the blocks that nobody holds.
  void trim();

 private:
  std::shared_ptr<void> take_free_block(int64_t size);

  std::mutex mutex_;
  /// By size and address.
  std::map<std::pair<int64_t, void*>, std::shared_ptr<void>> free_blocks_;
};

}  // namespace ferrule::runtime
