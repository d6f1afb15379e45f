#pragma once

#include <map>
#include <optional>
#include <set>

#include "ir/program.h"
#include "passes/scope_map.h"
#include "support/reporter.h"

namespace ferrule::passes {

/// What becomes of the model's float32 work. Other types, and inputs and outputs, stay as they are.
enum class Precision : uint8_t { Fp32, Tf32, Fp16, Bf16 };

struct Options {
  Precision precision = Precision::Fp32;
  /// Origins whose operands and results stay in strict float32.
  std::set<int> keep_fp32;
  /// Reshape convolutions of few channels so that tensor cores can take them.
  bool tensor_cores = false;
  /// If unset, nothing is folded into weights or fused: each node is a step.
  bool optimize = true;
  /// Shape the steps for a GPU, where a launch is dear and a row is shared by many threads. Only the CUDA
  /// backend runs the Norm and Attention steps that this makes.
  bool for_gpu = false;
  /// Fold norms into the products around them, which only Hopper's matrix kernel runs quickly.
  bool fold_norms = false;
  /// If set, products whose input has a scale here run in int8. By tensor name, as in BuildOptions.
  std::optional<std::map<std::string, float>> scales;
  /// Origins that stay out of int8.
  std::set<int> keep_fp16;
  ScopeMap scopes;
  /// Order steps for Hopper's matrix kernel, which runs shortcuts and siblings in one launch.
  bool pair_products = false;
};

/// Runs every pass, in order.
Program lower(Model model, const Options& options = {}, const Reporter& reporter = {});

}  // namespace ferrule::passes
