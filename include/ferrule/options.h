#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ferrule {

/// Dimensions by input name.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

/// What to build. An engine keeps these, so that it can be built again for another device.
struct BuildOptions {
  /// "sm_90" or "cpu". Empty takes the device's own.
  std::string target = {};
  /// "fp32", "tf32", "fp16" or "bf16": what becomes of the model's float32 work. Empty keeps the model's
  /// types, and allows TF32 for float32 matrix work on a GPU.
  std::string precision = {};
  /// Fixes the size of an input.
  InputShapes shapes = {};
  /// The range of sizes that an input may have, and the size to tune for.
  InputShapes min_shapes = {};
  InputShapes opt_shapes = {};
  InputShapes max_shapes = {};
  /// 0 times nothing and needs no GPU; 1 to 5 time ever more kernels.
  int effort = 3;
  /// Globs over the names of ONNX nodes that stay in float32 whatever the precision.
  std::vector<std::string> keep_fp32 = {};
  /// Makes the device run the kernels and keep the limits of `target`, another GPU, to test and time them.
  bool emulate = false;

  bool operator==(const BuildOptions&) const = default;
};

/// Where to build and run. An engine file keeps none of these.
struct DeviceOptions {
  /// "auto", "cpu", "cuda", "cuda:N" or "cuda:UUID". Only "auto" falls back to the CPU.
  std::string device = "auto";
  /// Threads of each context on the CPU; 0 takes every core.
  int threads = 0;
  /// Where compiled kernels and their timings are kept. Unset takes the user's cache; empty keeps nothing.
  std::optional<std::string> cache_dir = {};
  /// Told what the user should know, such as the device that "auto" took. The library itself never prints.
  std::function<void(const std::string&)> on_notice = {};
};

}  // namespace ferrule
