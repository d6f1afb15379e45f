// What `inspect` tells about an engine, as plain data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/engine.h"

namespace ferrule::compiler {

struct VariantDescription {
  /// The condition on the symbols, as text.
  std::string when;
  std::string tactic;
  bool tensor_cores = false;
  std::string fallback_reason;
};

struct StepDescription;

struct SuperKernelDescription {
  /// Empty for a group that the tuner found.
  std::string scope;
  std::string form;
  std::vector<StepDescription> members;
  /// Its number in the plan.
  int binary = 0;
  /// The name of the earlier launch that has the same binary, if there is one.
  std::string shares_with;
  /// Whether this build found the binary in the cache. An engine file does not tell.
  bool is_from_disk = false;
  std::vector<std::string> notes;

  bool is_cache_hit() const { return is_from_disk || !shares_with.empty(); }
};

/// One launch. Figures are for the symbols' typical values.
struct StepDescription {
  std::string name;
  std::string kind;
  std::vector<std::string> onnx_nodes;
  int64_t flops = 0;
  int64_t bytes = 0;
  std::vector<VariantDescription> variants;
  /// The variant that the typical values take.
  size_t typical_variant = 0;
  /// Whether it is a product of 8-bit integers.
  bool int8 = false;
  /// Why a product is not, in an engine that is meant to be in int8.
  std::string why_not_int8 = {};
  /// Whether it is a launch of its own that turns floats into 8-bit integers, or back.
  bool converts = false;
  std::optional<SuperKernelDescription> super_kernel = std::nullopt;
  /// Whether a tensor that it reads or writes, other than a constant, holds 8-bit integers.
  bool reads_int8 = false;
  bool writes_int8 = false;
};

struct Description {
  std::string model_name;
  std::string target;
  bool emulated = false;
  std::string precision;
  bool placeholder_scales = false;
  std::vector<SymbolInfo> symbols;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<StepDescription> steps;
  /// Of the segment that needs the most.
  int64_t arena_bytes = 0;
  int64_t peak_live_bytes = 0;
  int64_t weight_bytes = 0;
};

/// Describes the engine's plan if it has one, whatever its device. `inputs` are as for `executable_for`.
Description describe(const Engine& engine, std::span<const Tensor> inputs = {});

}  // namespace ferrule::compiler
