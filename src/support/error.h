#pragma once

#include <fmt/core.h>

#include <utility>

#include "ferrule/error.h"

namespace ferrule {

/// Reports a fault in what the user gave, or in the machine.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a broken invariant: a fault of Ferrule's own.
template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> format, Args&&... args) {
  throw Error("internal error, please report it: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ferrule
