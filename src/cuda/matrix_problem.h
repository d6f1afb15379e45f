// A convolution or a product, as the matrix kernel sees it: [rows, depth] times constant [depth, columns].
#pragma once

#include <array>
#include <string>
#include <variant>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// Spatial values are x, then y.
struct ConvWindow {
  std::array<int64_t, 2> filter = {0, 1};
  std::array<Expr, 2> output = {1, 1};
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> dilation = {1, 1};
  std::array<Expr, 2> pad = {0, 0};
};

/// A step's domain as the rows and columns that an epilogue is called for.
struct ResultMatrix {
  Expr rows;
  Expr columns;
  /// The domain's axis that the columns run along; the others, in order, make up the rows.
  int column_axis = 0;
  /// That axis is cut into this many parts, which lie one below the other.
  int64_t groups = 1;
};

struct MatrixProblem {
  DType dtype = DType::F16;
  Expr rows;
  int64_t columns = 0;
  int64_t depth_steps = 0;
  int64_t steps_per_tap = 0;
  /// Of 32 bytes each: fewer than four if the rest of each step is padding.
  int parts_per_step = 4;
  /// A filter width of 0 means that the input is a plain matrix.
  ConvWindow window;
  /// Without its box's height.
  runtime::TensorMap input;

  /// Of each element of an earlier product's results, which wait in registers for this one's epilogue.
  int held_bytes = 0;

  int column_axis = 0;
  /// The sizes at which all this is within the hardware's limits.
  Expr when;

  ResultMatrix result() const { return {rows, columns, column_axis}; }
};

/// Nothing if the types of this matrix step allow tensor cores.
std::optional<std::string> why_not_on_tensor_cores(const StepView& view);

/// The problem, or why no tensor map describes the input of this matrix step.
std::variant<MatrixProblem, std::string> as_matrix_problem(const StepView& view);

}  // namespace ferrule::cuda
