#pragma once

#include <functional>
#include <string>

#include "ferrule/error.h"

namespace ferrule {

/// The message of the Error that `work` throws.
inline std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace ferrule
