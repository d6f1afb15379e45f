#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/bytes.h"

namespace ferrule {

/// Maps a file read-only. An error names the file and the cause.
Bytes read_file(const std::string& path);

/// Writes `parts` to a temporary name and renames it: `path` holds its old content or the whole new one.
void write_file(const std::string& path, const std::vector<std::string_view>& parts);

/// Fails as `write_file` would for want of a folder or a permission. Lets long work fail before it starts.
void check_writable(const std::string& path);

/// Creates a folder and its parents.
void make_folders(const std::string& path);

}  // namespace ferrule
