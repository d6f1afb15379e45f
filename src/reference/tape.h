#pragma once

#include <span>
#include <vector>

#include "expr/expr.h"
#include "expr/tensor.h"

namespace ferrule::reference {

/// Expressions flattened into a list of instructions, each of which runs on a batch of points at a time.
class Tape {
 public:
  /// Receives the flat position of a batch's first point, and for each root its values at the batch's points.
  using Consumer = std::function<void(int64_t first, std::span<const std::span<const Scalar>> roots)>;

  /// `inputs` and `symbols` must outlive the tape.
  Tape(const std::vector<Expr>& roots, std::span<const Tensor> inputs, std::span<const int64_t> symbols);

  /// Evaluates the roots at the row-major points [begin, end) of `domain`. Threads may share a tape.
  void run(const Dims& domain, int64_t begin, int64_t end, const Consumer& consume) const;

 private:
  struct Instruction {
    Expr expr;
    std::vector<int> operands;
  };
  struct Registers;

  void execute(int position, Registers& registers, int64_t count) const;
  void execute_load(int position, Registers& registers, int64_t count) const;

  std::vector<Instruction> instructions_;
  std::vector<int> roots_;
  std::span<const Tensor> inputs_;
  std::span<const int64_t> symbols_;
};

}  // namespace ferrule::reference
