#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ferrule {

/// Valid UTF-8 that is safe on a terminal: control characters, marks that reorder text and stray bytes
/// become "\xNN".
std::string printable(std::string_view text);

/// A name or a path for a message: printable, in single quotes, and without its middle if it is very long.
std::string in_quotes(std::string_view text);

/// "'a', 'b' and 'c'"; past a handful, "... and 12 more".
std::string quoted_list(std::span<const std::string> names);

/// "1 input", "2 inputs".
std::string counted(int64_t count, std::string_view noun);

/// "512 B", "97.5 MiB".
std::string format_bytes(int64_t bytes);

/// `*` matches any text, `?` any one byte, and a backslash makes the next byte literal.
bool glob_matches(std::string_view pattern, std::string_view text);
/// The pattern that matches only `text`.
std::string glob_for(std::string_view text);

}  // namespace ferrule
