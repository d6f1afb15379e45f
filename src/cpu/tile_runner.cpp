#include "cpu/tile_runner.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

#include "cpu/simd.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kUniformRegisterBytes = kVectorLanes * sizeof(int64_t);
/// The excess is room for a vector past the end, and keeps registers from falling into the same cache sets.
constexpr int64_t kTileRegisterBytes = kTileElements * sizeof(int64_t) + 320;
/// Enough to hide the cost of interpreting the row section, and few enough to stay in the L1 cache.
constexpr int64_t kRowsAhead = 128;
/// More prefetches at once than these give would stall on the cache's queue of misses.
constexpr size_t kMostHints = 3;
/// Shorter runs are gathered faster than they are copied.
constexpr int kShortestMeanRun = 4;

/// Where a guard is false an offset may be anything, so sums of offsets must not overflow.
int64_t wrapping_difference(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}

}  // namespace

TileRunner::TileRunner(const TileProgram& program, const Launch& launch, const Dims& extents,
                       std::span<const int> row_axes, Scratch& scratch)
    : program_(program),
      launch_(launch),
      registers_(scratch.take<void*>(program.registers)),
      walks_(scratch.take<AxisWalk>(std::ssize(extents))),
      run_tables_(scratch.take<RunTable>(program.run_tables)) {
  char* memory = scratch.take<char>(program.uniform_registers * kUniformRegisterBytes +
                                    (program.registers - program.uniform_registers) * kTileRegisterBytes);
  for (Register number = 0; number < program.registers; ++number) {
    registers_[number] = memory;
    memory += number < program.uniform_registers ? kUniformRegisterBytes : kTileRegisterBytes;
  }
  own_accumulator_ = lanes(program.accumulator);

  std::uninitialized_fill_n(walks_, extents.size(), AxisWalk());
  int64_t period = 1;
  for (size_t position = row_axes.size(); position-- > 0;) {
    const int axis = row_axes[position];
    walks_[axis] = {0, period, extents[axis]};
    period *= extents[axis];
  }
  run_section(Level::Uniform, kVectorLanes, 1);
}

void TileRunner::run(const Block& tile, const void* accumulator, int64_t pitch) {
  tile_ = tile;
  const int rows = static_cast<int>(tile.rows);
  const int columns = static_cast<int>(tile.columns);
  if (program_.accumulator != kNoRegister) bind_accumulator(accumulator, pitch);
  if (tile.first_column != prepared_columns_.first_column || tile.columns != prepared_columns_.columns ||
      tile.rows > prepared_columns_.rows) {
    run_section(Level::Column, 1, columns);
    prepared_columns_ = tile;
  }
  prepare_rows();
  run_section(Level::Element, rows, columns);
}

void TileRunner::prepare_rows() {
  // Without columns, the row section is the whole program.
  const bool looks_ahead = program_.has_columns;
  if (looks_ahead && tile_.first_row >= prepared_rows_.first_row &&
      tile_.first_row + tile_.rows <= prepared_rows_.first_row + prepared_rows_.rows) {
    return;
  }
  const int64_t ahead =
      looks_ahead ? std::min(kRowsAhead / tile_.rows * tile_.rows, expected_end_row_ - tile_.first_row) : 0;
  prepared_rows_ = {tile_.first_row, std::max(tile_.rows, ahead)};
  run_section(Level::Row, static_cast<int>(prepared_rows_.rows), 1);
}

void TileRunner::run_rows(const Block& block, const void* accumulator, int64_t pitch) {
  const int64_t row_bytes = pitch * lane_bytes(program_.accumulator_type);
  const int64_t tile_rows = kTileElements / block.columns;
  expect_rows_until(block.first_row + block.rows);
  for (int64_t row = 0; row < block.rows; row += tile_rows) {
    run({block.first_row + row, std::min(tile_rows, block.rows - row), block.first_column, block.columns},
        static_cast<const char*>(accumulator) + row * row_bytes, pitch);
  }
}

std::span<const MemoryHint> TileRunner::memory_of(const Block& block, Scratch& scratch) {
  auto* hints = scratch.take<MemoryHint>(kMostHints);
  if (block.rows < 2) return {};
  tile_ = {block.first_row, 2, block.first_column, block.columns};
  expect_rows_until(block.first_row + block.rows);
  prepare_rows();
  size_t count = 0;
  for (const TileInstruction& instruction : program_.sections[static_cast<int>(Level::Element)]) {
    const auto* stride = lanes<int64_t>(instruction.operands[TileInstruction::kStride]);
    const bool is_access =
        instruction.kind == TileInstruction::Kind::Load || instruction.kind == TileInstruction::Kind::Store;
    if (!is_access || stride == nullptr || *stride != 1 ||
        instruction.operands[TileInstruction::kGuard] != kNoRegister)
      continue;
    const auto* offsets = row_lanes<int64_t>(instruction.operands[TileInstruction::kOffset]);
    const int bytes = size_of(instruction.dtype);
    const auto buffer = reinterpret_cast<uintptr_t>(launch_.slots[instruction.id]);
    hints[count] = {buffer + (offsets[0] + block.first_column) * bytes, (offsets[1] - offsets[0]) * bytes,
                    bytes};
    if (++count == kMostHints) break;
  }
  return {hints, count};
}

void TileRunner::bind_accumulator(const void* accumulator, int64_t pitch) {
  if (pitch == tile_.columns || tile_.rows == 1) {
    // No instruction writes this register.
    registers_[program_.accumulator] = const_cast<void*>(accumulator);
    return;
  }
  registers_[program_.accumulator] = own_accumulator_;
  const int64_t bytes = lane_bytes(program_.accumulator_type);
  for (int64_t row = 0; row < tile_.rows; ++row) {
    std::memcpy(static_cast<char*>(own_accumulator_) + row * tile_.columns * bytes,
                static_cast<const char*>(accumulator) + row * pitch * bytes, tile_.columns * bytes);
  }
}

void TileRunner::run_section(Level level, int rows, int columns) {
  using Kind = TileInstruction::Kind;
  const int count = rows * columns;
  for (const TileInstruction& instruction : program_.sections[static_cast<int>(level)]) {
    void* result = lanes(instruction.result);
    const Register first = instruction.operands[0];
    switch (instruction.kind) {
      case Kind::Constant: fill_lanes(result, instruction.dtype, count, instruction.constant); break;
      case Kind::Symbol: fill_lanes(result, DType::I64, count, {launch_.symbols[instruction.id]}); break;
      case Kind::RowIndex: fill_row_index(instruction, rows); break;
      case Kind::ColumnIndex: {
        auto* indices = static_cast<int64_t*>(result);
        std::iota(indices, indices + count, tile_.first_column);
        break;
      }
      case Kind::Compute: compute(instruction, count); break;
      case Kind::Check:
        if (std::count(lanes<BoolLane>(first), lanes<BoolLane>(first) + count, 0) > 0) throw FailedCheck();
        break;
      case Kind::Repeat:
        fill_lanes(result, instruction.dtype, count, read_lane(lanes(first), instruction.dtype, 0));
        break;
      case Kind::SpreadRows: spread_rows(instruction); break;
      case Kind::SpreadColumns: spread_columns(instruction); break;
      case Kind::FindRuns: find_runs(instruction); break;
      case Kind::Load:
      case Kind::Store: access(instruction, rows, columns); break;
    }
  }
}

void TileRunner::compute(const TileInstruction& instruction, int count) const {
  const auto operand = [&](int position) {
    const Register number = instruction.operands[position];
    return LaneOperand{lanes(number), number < program_.uniform_registers ? kVectorLanes - 1 : -1};
  };
  instruction.function(
      {instruction.operation, {operand(0), operand(1), operand(2)}, lanes(instruction.result), count});
}

void TileRunner::fill_row_index(const TileInstruction& instruction, int rows) const {
  const AxisWalk walk = walks_[instruction.id];
  auto* indices = lanes<int64_t>(instruction.result);
  if (walk.extent == 1) {
    std::fill_n(indices, rows, walk.first);
    return;
  }
  for_each_index(tile_.first_row, rows, walk.period, walk.extent,
                 [&](int64_t row, int64_t index) { indices[row] = index; });
}

void TileRunner::spread_rows(const TileInstruction& instruction) const {
  const Register source = instruction.operands[0];
  const int rows = static_cast<int>(tile_.rows);
  const int columns = static_cast<int>(tile_.columns);
  if (lane_bytes(instruction.dtype) == 4) {
    simd().spread_rows(row_lanes<int32_t>(source), rows, columns, lanes(instruction.result));
    return;
  }
  const void* values = row_lanes<int64_t>(source);
  for (int row = 0; row < rows; ++row) {
    fill_lanes(lanes<int64_t>(instruction.result) + row * tile_.columns, instruction.dtype, columns,
               read_lane(values, instruction.dtype, row));
  }
}

void TileRunner::spread_columns(const TileInstruction& instruction) const {
  const int64_t row_bytes = tile_.columns * lane_bytes(instruction.dtype);
  for (int64_t row = 0; row < tile_.rows; ++row) {
    std::memcpy(lanes<char>(instruction.result) + row * row_bytes, lanes(instruction.operands[0]), row_bytes);
  }
}

void TileRunner::find_runs(const TileInstruction& instruction) const {
  const auto* offsets = lanes<int64_t>(instruction.operands[TileInstruction::kColumnOffset]);
  const auto* guards = lanes<BoolLane>(instruction.operands[TileInstruction::kColumnGuard]);
  const auto is_wanted = [&](int column) { return guards == nullptr || guards[column] != 0; };
  const int columns = static_cast<int>(tile_.columns);
  const int most_runs = std::min(RunTable::kCapacity, columns / kShortestMeanRun);

  RunTable& table = run_tables_[instruction.runs];
  table.count = 0;
  for (int column = 0; column < columns;) {
    if (table.count == most_runs) {
      table.count = 0;
      return;
    }
    ColumnRun run{.first = column, .columns = 1, .offset = offsets[column], .wanted = is_wanted(column)};
    for (++column; column < columns && is_wanted(column) == run.wanted; ++column, ++run.columns) {
      const int64_t stride = wrapping_difference(offsets[column], offsets[column - 1]);
      if (run.wanted && run.columns > 1 && stride != run.stride) break;
      run.stride = stride;
    }
    table.runs[table.count++] = run;
  }
}

void TileRunner::access(const TileInstruction& instruction, int rows, int columns) const {
  const auto& operands = instruction.operands;
  if (operands[TileInstruction::kStride] == kNoRegister &&
      operands[TileInstruction::kColumnOffset] == kNoRegister) {
    transfer(instruction,
             {lanes<int64_t>(operands[TileInstruction::kOffset]),
              lanes<BoolLane>(operands[TileInstruction::kGuard]), rows * columns},
             0);
    return;
  }
  const auto* offsets = row_lanes<int64_t>(operands[TileInstruction::kOffset]);
  const auto* guards = row_lanes<BoolLane>(operands[TileInstruction::kGuard]);
  const auto clear = [&](int64_t first_lane, int64_t count) {
    const int64_t bytes = lane_bytes(instruction.dtype);
    std::memset(lanes<char>(instruction.result) + first_lane * bytes, 0, count * bytes);
  };

  if (const auto* stride = lanes<int64_t>(operands[TileInstruction::kStride])) {
    transfer(instruction, {offsets, guards, rows, tile_.first_column * *stride, *stride, columns, columns},
             0);
    return;
  }
  const RunTable& table = run_tables_[instruction.runs];
  for (const ColumnRun& run : std::span(table.runs).first(table.count)) {
    if (run.wanted) {
      transfer(instruction, {offsets, guards, rows, run.offset, run.stride, run.columns, columns}, run.first);
    } else {
      for (int64_t row = 0; row < rows; ++row) clear(row * columns + run.first, run.columns);
    }
  }
  if (table.count > 0) return;
  const auto* column_offsets = lanes<int64_t>(operands[TileInstruction::kColumnOffset]);
  const auto* column_guards = lanes<BoolLane>(operands[TileInstruction::kColumnGuard]);
  for (int64_t row = 0; row < rows; ++row) {
    if (guards == nullptr || guards[row] != 0) {
      transfer(instruction, {column_offsets, column_guards, columns, offsets[row]}, row * columns);
    } else {
      clear(row * columns, columns);
    }
  }
}

void TileRunner::transfer(const TileInstruction& instruction, const RowCopy& copy, int64_t first_lane) const {
  void* buffer = launch_.slots[instruction.id];
  const int64_t skipped = first_lane * lane_bytes(instruction.dtype);
  if (instruction.kind == TileInstruction::Kind::Load) {
    read_rows(copy, buffer, instruction.dtype, lanes<char>(instruction.result) + skipped);
  } else {
    write_rows(copy, buffer, instruction.dtype,
               lanes<char>(instruction.operands[TileInstruction::kValue]) + skipped);
  }
}

}  // namespace ferrule::cpu
