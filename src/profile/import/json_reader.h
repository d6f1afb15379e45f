// Pulls values from a JSON text of any size. A general parser will not do: five million events of PyTorch's
// are 2 GB, which allows neither a tree nor a look at every value, and profilers write bare NaN, raw control
// characters and unescaped backslashes.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "profile/import/input.h"

namespace ferrule::profile::importing {

/// A view that it gives lasts until the next call. It throws `CutOff` where the text ends early. The usual
/// case of each step is inline, and all that a step may meet at the end of the window is not.
class JsonReader {
 public:
  JsonReader(Input& input, int64_t first_line);

  /// The first character of the next value.
  char peek() {
    skip_space();
    return *at_;
  }
  /// Enters the object or array that `bracket` opens. Any other value is skipped, which gives false.
  bool enter(char bracket);
  /// Leaves the object at its end.
  [[gnu::always_inline]] std::optional<std::string_view> next_key() {
    if (!has_next('}')) return std::nullopt;
    const char* stop = string_stop(at_ + 1);
    if (*at_ != '"' || stop[0] != '"' || stop[1] != ':') return unusual_key();
    const char* first = std::exchange(at_, stop + 2) + 1;
    return std::string_view(first, stop - first);
  }
  /// Leaves the array at its end.
  bool next_item() { return has_next(']'); }

  /// A string's content, or the spelling of a number. An object, an array and null are empty.
  std::string_view text();
  /// 0 for what is no number of 64 bits. Takes a number in a string too.
  int64_t integer() { return scaled_integer(0).value_or(0); }
  /// The number times 10 to the power of `decimals`, rounded.
  std::optional<int64_t> scaled_integer(int decimals);
  void skip();
  /// Skips the rest of the object or array that was entered last.
  void leave();

  int64_t line() const;
  /// Leaves in the input only what follows the value, and gives the line where that starts.
  int64_t finish();

 private:
  /// The first quotation mark, backslash or zero byte, found eight bytes at a time.
  static const char* string_stop(const char* at) {
    static_assert(std::endian::native == std::endian::little);
    constexpr uint64_t kOnes = 0x0101010101010101;
    for (;; at += 8) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, at, 8);
      const uint64_t borrows =
          (bytes - kOnes) | ((bytes ^ (kOnes * '"')) - kOnes) | ((bytes ^ (kOnes * '\\')) - kOnes);
      if (const uint64_t stops = borrows & ~bytes & (kOnes * 0x80)) return at + std::countr_zero(stops) / 8;
    }
  }

  [[gnu::always_inline]] void skip_space() {
    const char* at = at_;
    while (*at == ' ' || *at == '\n') ++at;
    at_ = at;
    if (static_cast<unsigned char>(*at) < ' ') skip_unusual_space();
  }

  [[gnu::always_inline]] bool has_next(char closing) {
    skip_space();
    if (!std::exchange(is_after_opening_, false) && *at_ != closing) {
      if (*at_ != ',') fail_expecting("a comma or a closing bracket");
      ++at_;
      skip_space();
    }
    if (*at_ != closing) return true;
    ++at_;
    return false;
  }

  /// Reads on, keeping all from `at_`.
  void refill();
  void skip_unusual_space();
  std::string_view unusual_key();
  std::string_view raw_string(bool& has_escapes);
  std::string_view string();
  std::string_view word();
  [[noreturn]] void fail_expecting(std::string_view what) const;

  Input& input_;
  const char* at_;
  const char* end_;
  /// Of the start of the window.
  int64_t line_;
  std::string unescaped_;
  std::string key_;
  bool is_after_opening_ = false;
};

/// As `key == word`, which compilers leave to a call of memcmp.
template <size_t Size>
[[gnu::always_inline]] inline bool is_key(std::string_view key, const char (&word)[Size]) {
  return key.size() == Size - 1 && std::memcmp(key.data(), word, Size - 1) == 0;
}

}  // namespace ferrule::profile::importing
