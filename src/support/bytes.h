#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace ferrule {

/// Immutable bytes that keep their owner (a mapped file, a string, a tensor) alive. Cheap to copy.
struct Bytes {
  std::shared_ptr<const char> data;
  size_t size = 0;

  static Bytes own(std::string text) {
    auto owner = std::make_shared<const std::string>(std::move(text));
    return {{owner, owner->data()}, owner->size()};
  }
  std::string_view view() const { return {data.get(), size}; }
  /// The caller has checked the range.
  Bytes slice(size_t offset, size_t count) const { return {{data, data.get() + offset}, count}; }
};

}  // namespace ferrule
