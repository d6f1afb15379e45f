#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// The C++ type of an element in memory, and in arithmetic.
std::string_view stored_type(DType dtype);
std::string_view value_type(DType dtype);
/// As `value_type`, but an int64 that is known to fit is an i32.
std::string_view value_type(const Expr& expr);

/// A kernel's parameters and the launch's arguments for them, gathered as its code asks for them.
class KernelInterface {
 public:
  using Parameter = cuda::Parameter;

  explicit KernelInterface(const StepView& view);

  /// Each of these gives the name by which code refers to it.
  std::string pointer(int slot);
  std::string symbol_name(const Expr& symbol);
  /// The statement that reports a failed Check.
  std::string failure_statement();

  DType dtype_of(int slot) const;
  /// Whether float32 arithmetic may be a few units in the last place off: the step's results are rounded to
  /// float16, and nothing in it turns a small difference into a jump.
  bool allows_approximation() const { return allows_approximation_; }
  /// Statements that prefetch the small constants among the parameters.
  std::string constant_prefetches() const;
  /// A new symbol that is passed `value`, an int32 that is not negative. Code that uses it in place of a
  /// size is the same for steps that differ in that size.
  Expr as_argument(const Expr& value);

  /// Returns its position.
  int add(std::string type, std::string name, runtime::Argument argument);

  /// Adds all of another's parameters.
  void append(const KernelInterface& other);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<runtime::Argument>& arguments() const { return arguments_; }

 private:
  bool has(const std::string& name) const;

  const StepView& view_;
  bool allows_approximation_;
  std::vector<Parameter> parameters_;
  std::vector<runtime::Argument> arguments_;
  std::map<int, Expr> passed_values_;
};

/// "T a, U b" and "a, b".
std::string declarations(std::span<const KernelInterface::Parameter> parameters,
                         std::string_view separator = ", ");
std::string names(std::span<const KernelInterface::Parameter> parameters);

}  // namespace ferrule::cuda
