#include "runtime/memory_pool.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "driver/handles.h"
#include "schedule/memory.h"

namespace ferrule::runtime {
namespace {

/// Eight sizes to each doubling: little waste, and few sizes for tensors that keep growing.
int64_t size_class(int64_t bytes) {
  const int64_t step =
      std::max(kBufferAlignment, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8));
  return (std::max<int64_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

std::shared_ptr<void> MemoryPool::take_free_block(int64_t size) {
  const std::lock_guard lock(mutex_);
  const auto found = free_blocks_.lower_bound({size, nullptr});
  return found != free_blocks_.end() && found->first.first == size
             ? std::move(free_blocks_.extract(found).mapped())
             : nullptr;
}

void MemoryPool::trim() {
  const std::lock_guard lock(mutex_);
  free_blocks_.clear();
}

std::shared_ptr<void> MemoryPool::allocate(int64_t bytes) {
  // Rounding up would overflow, and no GPU has this much.
  if (bytes > std::numeric_limits<int64_t>::max() / 2) return driver::allocate(bytes);
  const int64_t size = size_class(bytes);
  std::shared_ptr<void> block = take_free_block(size);
  if (!block) block = driver::try_allocate(size);
  if (!block) {
    trim();
    block = driver::allocate(size);
  }
  void* address = block.get();
  return {address, [pool = shared_from_this(), block = std::move(block), size](void* released) mutable {
            const std::lock_guard lock(pool->mutex_);
            pool->free_blocks_.emplace(std::pair(size, released), std::move(block));
          }};
}

}  // namespace ferrule::runtime
