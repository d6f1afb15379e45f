// How a domain is cut into tiles, and its tiles are shared out as tasks.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "expr/shape.h"

namespace ferrule::cpu {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

/// Calls `visit(i, (first + i) / period % extent)` for each i below `count`, dividing only at the start.
template <class Visitor>
void for_each_index(int64_t first, int64_t count, int64_t period, int64_t extent, const Visitor& visit) {
  int64_t index = first / period % extent;
  int64_t phase = first % period;
  for (int64_t i = 0; i < count; ++i) {
    visit(i, index);
    if (++phase < period) continue;
    phase = 0;
    if (++index == extent) index = 0;
  }
}

struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

/// A matrix cut into equal blocks, apart from those at its far edges.
struct BlockGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block_rows = 1;
  int64_t block_columns = 1;

  int64_t size() const { return divide_up(rows, block_rows) * divide_up(columns, block_columns); }
  Block at(int64_t position) const {
    const int64_t across = divide_up(columns, block_columns);
    const int64_t row = position / across * block_rows;
    const int64_t column = position % across * block_columns;
    return {row, std::min(block_rows, rows - row), column, std::min(block_columns, columns - column)};
  }
};

/// A domain's axes as the rows and columns of a matrix.
struct TileAxes {
  std::vector<int> rows;
  /// May be kNoAxis.
  int column;

  int64_t row_count(const Dims& extents) const;
  int64_t column_count(const Dims& extents) const;
};

/// Takes the columns from the last axis of `order`, passing over very short ones.
TileAxes innermost_as_columns(const Shape& domain, const Layout& order);
/// Takes the columns from `column_axis`, and the rows from the other axes in their own order.
TileAxes axis_as_columns(int rank, int column_axis);

/// The width of a tile for a matrix of this width. It never depends on the threads, since it decides the
/// order of a reduction's sums.
int64_t tile_columns(int64_t columns);

/// Blocks that are one tile wide, each worth a task, where a point costs about `work` element-wise steps.
BlockGrid task_grid(int64_t rows, int64_t columns, int64_t work, int threads);

}  // namespace ferrule::cpu
