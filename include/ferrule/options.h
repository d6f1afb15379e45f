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

/// By the name of an ONNX tensor, a 127th of the largest magnitude that int8 keeps of it.
using Scales = std::map<std::string, float>;

/// How a build in int8 finds its scales, and the layers that stay out of int8. An engine keeps only the
/// outcome.
struct Int8Options {
  /// A folder of sample inputs.
  std::string calibration_data = {};
  /// "minmax", "percentile" or "entropy". Empty is "percentile".
  std::string calibration_method = {};
  /// A calibration cache in TensorRT's form: written if there is calibration data, and otherwise read.
  std::string calibration_cache = {};
  /// Keeps layers in fp16 until the relative L2 error on the calibration data is at most this.
  std::optional<double> max_error = {};
  /// Keeps layers in fp16 where that is measured to be faster.
  bool best = false;

  bool operator==(const Int8Options&) const = default;
};

/// ONNX nodes that are to run as one launch on a GPU.
struct SuperKernelScope {
  std::string name = {};
  /// Globs over the names of ONNX nodes. Empty sets only the options of a scope that the model marks.
  std::vector<std::string> nodes = {};
  /// By key, as docs/super-kernels.md lists them: {"strict", "1"}.
  std::map<std::string, std::string> options = {};

  bool operator==(const SuperKernelScope&) const = default;
};

/// What to build. An engine keeps these, so that it can be built again for another device.
struct BuildOptions {
  /// "sm_90" or "cpu". Empty takes the device's own.
  std::string target = {};
  /// "fp32", "tf32", "fp16", "bf16" or "int8": what becomes of the model's float32 work. Empty keeps the
  /// model's types, and allows TF32 for float32 matrix work on a GPU.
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
  /// Globs over the names of ONNX nodes that int8 leaves in float16.
  std::vector<std::string> keep_fp16 = {};
  /// For int8. Without these, calibration or scales in the model, a build makes up placeholders.
  Scales scales = {};
  /// Marks the scales as made up: the engine is for timing, and its results mean nothing.
  bool placeholder_scales = false;
  Int8Options int8 = {};
  std::vector<SuperKernelScope> super_kernels = {};
  /// Ignores every scope, and looks for no others.
  bool no_super_kernels = false;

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
  /// Asked often during a build, by one thread at a time. Once it returns true, the build ends with an Error.
  std::function<bool()> should_stop = {};
};

}  // namespace ferrule
