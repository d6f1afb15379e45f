#include "profile/import/json_reader.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "profile/import/errors.h"
#include "profile/import/limits.h"
#include "profile/import/numbers.h"
#include "profile/import/strings.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

constexpr std::array<bool, 256> byte_set(std::string_view members) {
  std::array<bool, 256> set = {true};
  for (const char member : members) set[static_cast<uint8_t>(member)] = true;
  return set;
}

/// Both hold the zero byte, which follows the window.
constexpr std::array<bool, 256> kEndsWord = byte_set(" \t\r\n,:]}[{\"");
constexpr std::array<bool, 256> kStructure = byte_set("[]{}\"");

int64_t count_line_ends(const char* at, const char* end) {
  // A block of fixed size is counted with vector instructions.
  constexpr int kBlock = 128;
  int64_t count = 0;
  for (; end - at >= kBlock; at += kBlock) {
    uint8_t in_block = 0;
    for (int i = 0; i < kBlock; ++i) in_block += at[i] == '\n' ? 1 : 0;
    count += in_block;
  }
  return count + std::count(at, end, '\n');
}

/// The code of the "\uXXXX" that `text` starts with.
std::optional<char32_t> escaped_code(std::string_view text) {
  uint32_t code = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  const bool is_whole = std::from_chars(text.data() + 2, text.data() + 6, code, 16).ptr == text.data() + 6;
  return is_whole ? std::optional<char32_t>(code) : std::nullopt;
}

void unescape(std::string_view text, std::string& result) {
  constexpr std::string_view kEscapes = "\"\\/bfnrt";
  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  result.clear();
  while (!text.empty()) {
    const size_t simple =
        text[0] == '\\' && text.size() > 1 ? kEscapes.find(text[1]) : std::string_view::npos;
    size_t length = 1;
    if (simple != std::string_view::npos) {
      result += kEscaped[simple];
      length = 2;
    } else if (const std::optional<char32_t> code = escaped_code(text)) {
      const char32_t pair = from_surrogates(*code, escaped_code(text.substr(6)).value_or(0));
      append_utf8(result, pair != 0 ? pair : *code);
      length = pair != 0 ? 12 : 6;
    } else {
      result += text[0];
    }
    text.remove_prefix(length);
  }
}

}  // namespace

JsonReader::JsonReader(Input& input, int64_t first_line)
    : input_(input), at_(input.window().data()), end_(at_ + input.window().size()), line_(first_line) {}

int64_t JsonReader::line() const { return line_ + count_line_ends(input_.window().data(), at_); }

int64_t JsonReader::finish() {
  const int64_t last_line = line();
  input_.consume(at_ - input_.window().data());
  return last_line;
}

void JsonReader::refill() {
  line_ = line();
  if (end_ - at_ > kLongestText)
    fail_at(line_, "a value is longer than the limit of {}", format_bytes(kLongestText));
  input_.consume(at_ - input_.window().data());
  if (!input_.refill()) throw CutOff(fmt::format("line {}: the JSON ends before its last bracket", line_));
  at_ = input_.window().data();
  end_ = at_ + input_.window().size();
}

void JsonReader::skip_unusual_space() {
  for (;; refill()) {
    at_ += std::strspn(at_, " \n\r\t");
    if (at_ != end_) return;
  }
}

bool JsonReader::enter(char bracket) {
  if (peek() != bracket) {
    skip();
    return false;
  }
  ++at_;
  is_after_opening_ = true;
  return true;
}

std::string_view JsonReader::unusual_key() {
  if (*at_ != '"') fail_expecting("a key in double quotation marks");
  key_ = string();
  if (peek() != ':') fail_expecting("a colon");
  ++at_;
  return key_;
}

std::string_view JsonReader::raw_string(bool& has_escapes) {
  for (size_t length = 1;;) {
    const char* stop = string_stop(at_ + length);
    length = stop - at_;
    if (*stop == '"') {
      const char* first = std::exchange(at_, stop + 1) + 1;
      return {first, length - 1};
    }
    if (end_ - stop < 2) {
      refill();
    } else {
      has_escapes |= *stop == '\\';
      length += *stop == '\\' ? 2 : 1;
    }
  }
}

std::string_view JsonReader::string() {
  bool has_escapes = false;
  const std::string_view raw = raw_string(has_escapes);
  if (!has_escapes) return raw;
  unescape(raw, unescaped_);
  return unescaped_;
}

std::string_view JsonReader::word() {
  for (size_t length = 0;; refill()) {
    while (!kEndsWord[static_cast<uint8_t>(at_[length])]) ++length;
    if (at_ + length == end_) continue;
    if (length == 0) fail_expecting("a value");
    return {std::exchange(at_, at_ + length), length};
  }
}

std::string_view JsonReader::text() {
  const char first = peek();
  if (first == '"') return string();
  if (first == '{' || first == '[') {
    skip();
    return {};
  }
  const std::string_view spelling = word();
  return is_key(spelling, "null") ? std::string_view() : spelling;
}

std::optional<int64_t> JsonReader::scaled_integer(int decimals) {
  // Plain digits, with no more decimals than are wanted, need no rounding.
  constexpr int kMostDigits = 19;
  skip_space();
  const char* at = at_;
  uint64_t value = 0;
  for (; is_digit(*at); ++at) value = value * 10 + (*at - '0');
  const bool fits = at > at_ && at - at_ + decimals <= kMostDigits;
  const bool has_point = *at == '.';
  at += has_point ? 1 : 0;
  for (int i = 0; i < decimals; ++i) value = value * 10 + (has_point && is_digit(*at) ? *at++ - '0' : 0);
  if (fits && value <= kLargestValue && at != end_ && kEndsWord[static_cast<uint8_t>(*at)]) {
    at_ = at;
    return value;
  }
  std::optional<Number> number = parse_number(trimmed(text()));
  for (int i = 0; number && i < decimals; ++i) *number *= 10;
  return number ? rounded(*number) : std::nullopt;
}

void JsonReader::skip() {
  const char first = peek();
  bool has_escapes = false;
  if (first == '{' || first == '[') {
    ++at_;
    leave();
  } else if (first == '"') {
    raw_string(has_escapes);
  } else {
    word();
  }
}

void JsonReader::leave() {
  is_after_opening_ = false;
  bool has_escapes = false;
  const char* at = at_;
  for (int64_t depth = 1; depth > 0;) {
    while (!kStructure[static_cast<uint8_t>(*at)]) ++at;
    if (*at == '"') {
      if (const char* stop = string_stop(at + 1); *stop == '"') {
        at = stop + 1;
        continue;
      }
      at_ = at;
      raw_string(has_escapes);
      at = at_;
    } else if (at == end_) {
      at_ = at;
      refill();
      at = at_;
    } else {
      depth += *at == '{' || *at == '[' ? 1 : *at == 0 ? 0 : -1;
      ++at;
    }
  }
  at_ = at;
}

void JsonReader::fail_expecting(std::string_view what) const {
  const std::string_view found(at_, std::min<size_t>(end_ - at_, 20));
  fail_at(line(), "the JSON has {} where {} must be", in_quotes(found.substr(0, found.find('\n'))), what);
}

}  // namespace ferrule::profile::importing
