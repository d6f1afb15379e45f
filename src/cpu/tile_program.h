// A step's expressions as a register program that runs on a tile of points at a time.
//
// A tile is some rows by some columns. The columns are consecutive indices of one axis, and each row is a
// point of all the other axes. A value is computed only as often as it varies: once, for each row, for each
// column, or for each element. So index arithmetic is done by the row, and most loads are copies of rows.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "cpu/lanes.h"
#include "ir/program.h"

namespace ferrule::cpu {

/// The most points in a tile: a few float32 registers of this size fit in the L1 cache.
constexpr int kTileElements = 1024;
/// For a domain without an axis to take the columns from. Its tiles have one column.
constexpr int kNoAxis = -1;

/// What a value varies with. A mix of two levels is their bitwise or.
enum class Level : uint8_t { Uniform, Row, Column, Element };
constexpr int kLevels = 4;

using Register = int;
constexpr Register kNoRegister = -1;

struct TileInstruction {
  enum class Kind : uint8_t {
    Constant,
    Symbol,
    RowIndex,
    ColumnIndex,
    Compute,
    Check,          ///< Operand: the condition.
    Repeat,         ///< Fills the register with a uniform operand.
    SpreadRows,     ///< From a value for each row to one for each element.
    SpreadColumns,  ///< From a value for each column to one for each element.
    FindRuns,       ///< Fills the table `runs` from the operands kColumnOffset and kColumnGuard.
    Load,
    Store,
  };
  /// The operands of a Load or Store. With neither a stride nor column offsets, it has an offset and a guard
  /// for each lane. Each guard may be absent.
  enum AccessOperand : uint8_t { kOffset, kGuard, kStride, kColumnOffset, kColumnGuard, kValue, kOperands };

  Kind kind = Kind::Constant;
  /// The type of the result; for a Load or Store, the buffer's.
  DType dtype = DType::I64;
  std::array<Register, kOperands> operands = {kNoRegister, kNoRegister, kNoRegister,
                                              kNoRegister, kNoRegister, kNoRegister};
  Register result = kNoRegister;
  /// The symbol, axis or slot.
  int id = 0;
  /// Which table of runs belongs to the column offsets.
  int runs = 0;
  Scalar constant = {};
  LaneOperation operation = {};
  LaneFunction function = nullptr;
};

struct TileProgram {
  /// By Level. Each section reads only its own results and those of the levels that it includes.
  std::array<std::vector<TileInstruction>, kLevels> sections;
  /// Registers below this number are uniform, and one vector long. The others have a lane for each element.
  int uniform_registers = 0;
  int registers = 0;
  int run_tables = 0;
  bool has_columns = false;
  Register accumulator = kNoRegister;
  DType accumulator_type = DType::F32;
  /// These have a lane for each element.
  std::vector<Register> results;
};

/// A program that makes the step's stores.
TileProgram compile_stores(const Segment& segment, const Step& step, int column_axis);
/// A program that leaves `values` in its `results`.
TileProgram compile_values(const Segment& segment, const Step& step, int column_axis,
                           std::span<const Expr> values);

}  // namespace ferrule::cpu
