// What the host does in a run, on any device: it starts segments (straight runs of steps), reads sizes that
// depend on data, branches and loops. Most models are a single RunSegment.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "expr/shape.h"

namespace ferrule {

struct SymbolInfo {
  std::string name;
  /// The range that the engine accepts.
  Bounds bounds{0, kLargestSize};
  /// The value to tune for, and to plan memory at.
  int64_t typical = 1;
};

/// An input, an output, or a tensor that passes between instructions. Always dense and row-major.
struct TensorInfo {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
};

/// An index into Schedule::tensors.
using TensorId = int;

struct Instruction;

struct Block {
  std::vector<TensorId> inputs;
  std::vector<Instruction> instructions;
  /// May repeat a tensor or name an input, except in the main block.
  std::vector<TensorId> outputs;
};

/// Allocates the outputs by their shapes and runs a segment.
struct RunSegment {
  int segment = 0;
};

/// Gives a symbol the value of the only input, an int64 tensor of one element. A value outside the symbol's
/// bounds fails the run.
struct BindSymbol {
  int symbol = 0;
};

/// Fails the run unless a condition on the symbols holds. Each "{}" in `message` takes one of `values`.
struct Require {
  Expr condition;
  std::string message;
  std::vector<Expr> values;
};

/// Inputs: a bool of one element, then what either branch takes. Outputs: those of the branch taken.
template <class Body>
struct BasicIf {
  Body then_body;
  Body else_body;
  /// Symbols that take their values from the actual outputs, where they stand alone as a dimension.
  std::vector<int> symbols;
};

/// Inputs, and the body's inputs: `carried` tensors, then tensors that every iteration reads.
/// The body's outputs: the next carried tensors, then tensors to stack.
/// Outputs: the last carried tensors, then the stacks, each with a new first axis.
template <class Body>
struct BasicLoop {
  Body body;
  int carried = 0;
  /// The most iterations; none if it is negative.
  Expr trips;
  /// If set, the first carried tensor is a bool of one element, and the loop ends when it is false.
  bool conditional = false;
  /// The symbol that counts iterations from 0.
  int iteration = 0;
  /// Symbols that take their values from actual tensors, where they stand alone as a dimension of the body's
  /// inputs (before each iteration) or of the outputs. In a stack of no iterations they are 0.
  std::vector<int> symbols;
};

struct Instruction {
  std::variant<RunSegment, BindSymbol, Require, BasicIf<Block>, BasicLoop<Block>> action;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  /// The ONNX node to name in an error; empty for a segment.
  std::string origin;
};

struct Schedule {
  /// Indexed by symbol id. Each dimension of the main block's inputs is a constant or a lone symbol.
  std::vector<SymbolInfo> symbols;
  std::vector<TensorInfo> tensors;
  Block main;
};

}  // namespace ferrule
