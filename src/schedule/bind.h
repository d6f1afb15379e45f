// Gives symbols their values from the shapes of a run's inputs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "schedule/schedule.h"

namespace ferrule {

std::vector<std::string> names_of(std::span<const SymbolInfo> symbols);
std::vector<std::string> names_of(std::span<const TensorInfo> tensors);
std::vector<int64_t> typical_values(std::span<const SymbolInfo> symbols);

/// Checks one input after another against what the engine accepts. Its errors name the input, the values that
/// clash and the remedy.
class InputBinder {
 public:
  explicit InputBinder(std::span<const SymbolInfo> symbols);

  /// `declared` must outlive the binder.
  void bind(const TensorInfo& declared, DType dtype, const Dims& dims);
  /// By symbol; those that no input has bound hold their lower bound.
  const std::vector<int64_t>& values() const { return values_; }
  bool is_bound(size_t id) const { return bound_by_[id] != nullptr; }

 private:
  void bind_axis(const TensorInfo& declared, const Dims& dims, size_t axis);

  std::span<const SymbolInfo> symbols_;
  std::vector<int64_t> values_;
  std::vector<const TensorInfo*> bound_by_;
};

/// Binds all the inputs of a run, and returns the symbols' values.
std::vector<int64_t> bind_inputs(std::span<const SymbolInfo> symbols, std::span<const TensorInfo> declared,
                                 std::span<const Tensor> inputs);

}  // namespace ferrule
