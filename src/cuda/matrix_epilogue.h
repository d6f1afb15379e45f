// Generates the `Epilogue` struct that the matrix kernel calls for each row and octet of columns.
#pragma once

#include <optional>
#include <string>

#include "cuda/kernel_interface.h"
#include "cuda/matrix_problem.h"

namespace ferrule::cuda {

struct MatrixEpilogue {
  std::string source;
  /// The struct's fields, which are parameters of the kernel.
  std::vector<KernelInterface::Parameter> parameters;
  std::vector<runtime::Argument> arguments;
  /// The sizes of its PerColumn and PerElement structs.
  int column_bytes = 0;
  int element_bytes = 0;
  /// If not 0, a block must finish whole spans of so many columns.
  int summed_span = 0;
  bool sums_integers = false;
  /// The floats in its PerRow struct that differ between rows.
  int row_values = 0;
  /// Roughly the instructions that it takes for each element.
  int operations = 0;
  /// For a staged epilogue: the matrices that pass through shared memory.
  std::optional<runtime::TensorMap> result;
  std::optional<runtime::TensorMap> addend;
};

/// One that writes from registers.
MatrixEpilogue matrix_epilogue(const StepView& view, const ResultMatrix& result);

/// For Hopper's kernel, which also calls `load_row`.
/// A staged one needs a result of 8-bit or 16-bit rows that a tensor map can describe; else there is none.
std::optional<MatrixEpilogue> matrix_epilogue(const StepView& view, const MatrixProblem& problem,
                                              bool staged);

/// The store whose values another product takes from the epilogue's cell.
struct Handover {
  int slot = 0;
  /// Whether the cell may bring an addend, as a staged one does.
  bool takes_addend = false;
  /// Whether the epilogue also writes the values to memory.
  bool stores_too = false;
};

/// A staged epilogue, if that store can be its result.
std::optional<MatrixEpilogue> matrix_epilogue(const StepView& view, const MatrixProblem& problem,
                                              const Handover& handover);

}  // namespace ferrule::cuda
