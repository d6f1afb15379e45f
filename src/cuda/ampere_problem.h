// A convolution or a product as the mma.sync kernel sees it: batches of [rows, depth] times [depth, columns].
#pragma once

#include <string>
#include <variant>

#include "cuda/kernel_interface.h"
#include "cuda/matrix_problem.h"

namespace ferrule::cuda {

/// One of the classes of kernels/sm80_operands.cuh, with the arguments that it is made from.
struct AmpereOperand {
  std::string type;
  /// Generated code that `type` refers to.
  std::string source;
  /// The fields of its Arguments, in order.
  std::vector<KernelInterface::Parameter> parameters;
  std::vector<runtime::Argument> arguments;
  /// What one instruction copies.
  int piece_bytes = 16;
  bool is_transposed = false;
  /// If it is computed, roughly what 16 bytes take.
  int chunk_instructions = 0;
  /// Fields before the others, which the kernel's body has at hand: each with its comma.
  std::string locals = {};
};

struct AmpereProblem {
  DType dtype = DType::F16;
  /// A product's matrices, or a convolution's groups.
  Expr batches = 1;
  /// Of one batch.
  Expr rows;
  Expr depth_steps;
  ResultMatrix result;
  AmpereOperand input;
  AmpereOperand weights;
  Packing packing = Packing::None;
  /// The sizes that the kernel's 32-bit indices can hold.
  Expr when;
};

/// The problem, or why tensor cores cannot run this matrix step.
std::variant<AmpereProblem, std::string> as_ampere_problem(const StepView& view);

/// Adds the fields of an sm80::Divisor.
void add_divisor(KernelInterface& interface, const std::string& name, const Expr& value);

}  // namespace ferrule::cuda
