// NVRTC, NVIDIA's run-time compiler, loaded on first use. It needs no GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ferrule::driver {

/// Both strings are null-terminated.
struct Header {
  const char* name;
  const char* text;
};

struct Compilation {
  /// Empty if the source did not compile.
  std::string cubin;
  std::string log;
};

/// 13000 for CUDA 13.0. Throws an Error with the remedy if NVRTC is missing.
int nvrtc_version();

/// The architectures that it compiles for: 90 for sm_90.
std::vector<int> nvrtc_architectures();

Compilation compile(const std::string& source, std::span<const Header> headers,
                    const std::vector<std::string>& options);

}  // namespace ferrule::driver
