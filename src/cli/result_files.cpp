#include "cli/result_files.h"

#include <algorithm>
#include <filesystem>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

/// Also for a file that does not exist yet.
bool is_same_file(const std::string& a, const std::string& b) {
  namespace fs = std::filesystem;
  if (a.empty() || b.empty()) return false;
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  const fs::path first = resolved(a);
  return !first.empty() && first == resolved(b);
}

}  // namespace

void check_result_files(const std::vector<std::string>& results, const std::vector<std::string>& inputs) {
  for (auto result = results.begin(); result != results.end(); ++result) {
    if (result->empty()) continue;
    const auto is_it = [&](const std::string& other) { return is_same_file(*result, other); };
    // A pipe or a device, such as /dev/null, is not replaced.
    if (std::error_code ignored; !std::filesystem::is_other(*result, ignored)) {
      if (std::ranges::any_of(inputs, is_it))
        fail("cannot write {}: it is the file that is being read", in_quotes(*result));
      if (std::any_of(results.begin(), result, is_it))
        fail("cannot write {}: the command line has another use for that file", in_quotes(*result));
    }
    check_writable(*result);
  }
}

std::vector<std::string> weight_files(const std::string& path, const onnx::Source& source) {
  std::vector<std::string> paths;
  for (const auto& file : source.external_files)
    paths.push_back((std::filesystem::path(path).parent_path() / file.first).string());
  return paths;
}

}  // namespace ferrule::cli
