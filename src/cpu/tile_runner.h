#pragma once

#include <span>

#include "cpu/kernel.h"
#include "cpu/row_copy.h"
#include "cpu/simd.h"
#include "cpu/tile_program.h"
#include "cpu/tiling.h"

namespace ferrule::cpu {

/// The registers with which one task runs a tile program. Any call may throw FailedCheck.
class TileRunner {
 public:
  /// Rows count through the points of `row_axes`, the last axis fastest. `extents` has every axis.
  TileRunner(const TileProgram& program, const Launch& launch, const Dims& extents,
             std::span<const int> row_axes, Scratch& scratch);

  /// Gives an axis that is neither a row nor the column axis the same index in all rows.
  void set_index(int axis, int64_t index) {
    walks_[axis].first = index;
    prepared_rows_ = {};
  }
  /// Says that tiles will follow each other down to `end_row`, so that many tiles' rows are prepared at once.
  void expect_rows_until(int64_t end_row) { expected_end_row_ = end_row; }

  /// Runs on at most kTileElements points. `accumulator` has `pitch` lanes for each row.
  void run(const Block& tile, const void* accumulator = nullptr, int64_t pitch = 0);
  /// Runs on a block of at most kTileElements columns and any number of rows.
  void run_rows(const Block& block, const void* accumulator = nullptr, int64_t pitch = 0);

  /// Where the program will copy whole rows from and to for `block`, judging by its first two rows.
  std::span<const MemoryHint> memory_of(const Block& block, Scratch& scratch);

  /// The dense lanes of one of the program's results, valid until the next run.
  template <class T = void>
  const T* result(int position) const {
    return lanes<T>(program_.results[position]);
  }

 private:
  /// The index of an axis in row `r` is `first + r / period % extent`.
  struct AxisWalk {
    int64_t first = 0;
    int64_t period = 1;
    int64_t extent = 1;
  };

  /// Columns whose offsets are evenly spaced, or whose guards are all false.
  struct ColumnRun {
    int first = 0;
    int columns = 0;
    int64_t offset = 0;
    int64_t stride = 1;
    bool wanted = true;
  };

  /// Runs that are too short to pay are not recorded, and the table is then empty.
  struct RunTable {
    static constexpr int kCapacity = 64;
    int count;
    std::array<ColumnRun, kCapacity> runs;
  };

  template <class T = void>
  T* lanes(Register number) const {
    return number == kNoRegister ? nullptr : static_cast<T*>(registers_[number]);
  }

  /// A register of the row section, from the tile's first row on.
  template <class T>
  const T* row_lanes(Register number) const {
    if (number < program_.uniform_registers) return lanes<T>(number);
    return lanes<T>(number) + (tile_.first_row - prepared_rows_.first_row);
  }

  void prepare_rows();
  void bind_accumulator(const void* accumulator, int64_t pitch);
  void run_section(Level level, int rows, int columns);
  void compute(const TileInstruction& instruction, int count) const;
  void fill_row_index(const TileInstruction& instruction, int rows) const;
  void spread_rows(const TileInstruction& instruction) const;
  void spread_columns(const TileInstruction& instruction) const;
  void find_runs(const TileInstruction& instruction) const;
  void access(const TileInstruction& instruction, int rows, int columns) const;
  void transfer(const TileInstruction& instruction, const RowCopy& copy, int64_t first_lane) const;

  const TileProgram& program_;
  const Launch& launch_;
  void** registers_;
  AxisWalk* walks_;
  RunTable* run_tables_;
  void* own_accumulator_ = nullptr;
  Block tile_;
  /// What the row and column sections last ran for.
  Block prepared_rows_;
  Block prepared_columns_;
  int64_t expected_end_row_ = 0;
};

}  // namespace ferrule::cpu
