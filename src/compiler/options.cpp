#include "compiler/options.h"

#include <charconv>

#include "compiler/device.h"
#include "compiler/scopes.h"
#include "cuda/backend.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::compiler {
namespace {

constexpr int kHighestEffort = 5;
constexpr int kMostThreads = 4096;

passes::Precision precision_named(const std::string& name) {
  if (name == "fp32") return passes::Precision::Fp32;
  if (name == "tf32") return passes::Precision::Tf32;
  if (name == "fp16") return passes::Precision::Fp16;
  if (name == "bf16") return passes::Precision::Bf16;
  if (name == "int8") return passes::Precision::Fp16;  // For the float work that is left.
  fail("the precision {} is not known: use fp32, tf32, fp16, bf16 or int8", in_quotes(name));
}

void check_sizes(const InputShapes& shapes) {
  for (const auto& [name, dims] : shapes) {
    for (const int64_t size : dims) {
      if (size < 0 || size > kLargestSize) {
        fail("the shape {} of input {} has a size outside 0 to 2^40", to_string(dims), in_quotes(name));
      }
    }
  }
}

std::set<int> origins_matching(const std::vector<std::string>& globs, const Model& model,
                               std::string_view precision) {
  std::set<int> origins;
  for (const std::string& pattern : globs) {
    bool matched = false;
    for (int origin = 0; origin < std::ssize(model.origins); ++origin) {
      if (!glob_matches(pattern, model.origins[origin].name)) continue;
      origins.insert(origin);
      matched = true;
    }
    if (!matched) {
      fail("no ONNX node matches {}, which is to stay in {}; `ferrule inspect` lists the nodes",
           in_quotes(pattern), precision);
    }
  }
  return origins;
}

void check_int8_options(const BuildOptions& options) {
  const Int8Options& int8 = options.int8;
  if (options.precision != "int8" && (int8 != Int8Options{} || !options.keep_fp16.empty()))
    fail("calibrating, and choosing the layers that stay in fp16, need the precision int8");
  for (const auto& [name, scale] : options.scales) {
    if (!is_usable_scale(scale))
      fail("the scale of {} is {}, but must be from 1e-30 to 1e30", in_quotes(name), scale);
  }
  if (int8.calibration_data.empty() && (int8.max_error || !int8.calibration_method.empty()))
    fail("{} needs calibration data", int8.max_error ? "a largest error" : "a calibration method");
  if (const std::string& method = int8.calibration_method;
      !method.empty() && method != "minmax" && method != "percentile" && method != "entropy")
    fail("the calibration method {} is not known: use minmax, percentile or entropy", in_quotes(method));
  if (int8.max_error && !(*int8.max_error > 0))
    fail("the largest error is {}, but must be over 0", *int8.max_error);
}

}  // namespace

bool is_usable_scale(float scale) { return scale >= 1e-30F && scale <= 1e30F; }

void check_options(const BuildOptions& options) {
  if (!options.target.empty()) architecture_of(options.target);
  if (options.emulate && (options.target.empty() || options.target == "cpu"))
    fail("only another GPU can be emulated: name one as the target, such as sm_86");
  if (!options.precision.empty()) precision_named(options.precision);
  check_int8_options(options);
  check_scopes(options.super_kernels);
  if (options.effort < 0 || options.effort > kHighestEffort) {
    fail("the effort is {}, but must be from 0 to {}", options.effort, kHighestEffort);
  }
  for (const auto* shapes :
       {&options.shapes, &options.min_shapes, &options.opt_shapes, &options.max_shapes}) {
    check_sizes(*shapes);
  }
}

void check_options(const DeviceOptions& options) {
  check_device_syntax(options.device);
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail("the number of threads is {}, but must be from 1 to {}, or 0 for every core", options.threads,
         kMostThreads);
  }
}

std::optional<int> architecture_of(const std::string& target) {
  if (target == "cpu") return std::nullopt;
  if (target.starts_with("sm_")) {
    // "sm_90a" is how nvcc calls the form of sm_90 that Ferrule uses anyway.
    const char* end = target.data() + target.size() - (target.ends_with('a') ? 1 : 0);
    int architecture = 0;
    const auto parsed = std::from_chars(target.data() + 3, end, architecture);
    if (parsed.ptr == end && architecture >= 50 && architecture < 1000) return architecture;
  }
  fail("the target {} is not known: use cpu, or a GPU architecture such as sm_90", in_quotes(target));
}

std::string precision_of(const BuildOptions& options) {
  if (!options.precision.empty()) return options.precision;
  return architecture_of(options.target) ? "tf32" : "fp32";
}

onnx::ImportOptions import_options(const BuildOptions& options) {
  return {options.shapes, options.min_shapes, options.opt_shapes, options.max_shapes, {}};
}

passes::Options pass_options(const BuildOptions& options, const Model& model) {
  passes::Options result;
  result.precision = precision_named(precision_of(options));
  const std::optional<int> architecture = architecture_of(options.target);
  result.for_gpu = architecture.has_value();
  result.tensor_cores = architecture && cuda::has_matrix_kernel(*architecture);
  result.fold_norms = result.pair_products = architecture == 90;
  result.keep_fp32 = origins_matching(options.keep_fp32, model, "fp32");
  result.keep_fp16 = origins_matching(options.keep_fp16, model, "fp16");
  if (!options.scales.empty() && options.precision == "int8") result.scales = options.scales;
  if (!options.no_super_kernels) {
    // The CPU has no launches to save, but a wrong scope is an error there too.
    passes::ScopeMap scopes = resolve_scopes(options.super_kernels, model);
    if (result.for_gpu) result.scopes = std::move(scopes);
  }
  return result;
}

}  // namespace ferrule::compiler
