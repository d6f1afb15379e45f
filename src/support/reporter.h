#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace ferrule {

/// How the library speaks to its host, since it never prints. Calls come from one thread at a time.
struct Reporter {
  /// Something that the user should know.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  /// Shown with --verbose.
  std::function<void(const std::string&)> detail = [](const std::string&) {};
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress = [](std::string_view,
                                                                                         int64_t, int64_t) {};
  /// Called between pieces of long work. Throws if the host wants that work to end.
  std::function<void()> stop_if_asked = [] {};
  /// Receives each stage as text under a file name. Unset unless --dump is given.
  std::function<void(const std::string& name, const std::string& text)> dump;
};

}  // namespace ferrule
