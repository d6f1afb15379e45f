#include "cpu/tiling.h"

#include "cpu/tile_program.h"

namespace ferrule::cpu {
namespace {

/// Rows of fewer columns cost more to set up than strided access along the next axis does.
constexpr int64_t kShortestColumnAxis = 6;
/// In element-wise steps. Less work than this is not worth handing to another thread.
constexpr int64_t kSmallestTask = 8192;
/// Enough tasks to even out threads that run at different speeds.
constexpr int64_t kTasksPerThread = 4;

}  // namespace

int64_t TileAxes::row_count(const Dims& extents) const {
  int64_t count = 1;
  for (const int axis : rows) count *= extents[axis];
  return count;
}

int64_t TileAxes::column_count(const Dims& extents) const { return column == kNoAxis ? 1 : extents[column]; }

TileAxes innermost_as_columns(const Shape& domain, const Layout& order) {
  TileAxes axes{{}, kNoAxis};
  for (const int axis : axis_order(order, domain.size())) {
    if (!domain[axis].is(1)) axes.rows.push_back(axis);
  }
  if (axes.rows.empty()) return axes;
  const auto is_long = [&](int axis) { return domain[axis].bounds().max >= kShortestColumnAxis; };
  auto chosen = std::find_if(axes.rows.rbegin(), axes.rows.rend(), is_long);
  if (chosen == axes.rows.rend()) chosen = axes.rows.rbegin();
  axes.column = *chosen;
  std::erase(axes.rows, axes.column);
  return axes;
}

TileAxes axis_as_columns(int rank, int column_axis) {
  TileAxes axes{{}, column_axis};
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != column_axis) axes.rows.push_back(axis);
  }
  return axes;
}

int64_t tile_columns(int64_t columns) {
  if (columns <= kTileElements) return columns;
  return round_up(divide_up(columns, divide_up(columns, kTileElements)), kVectorLanes);
}

BlockGrid task_grid(int64_t rows, int64_t columns, int64_t work, int threads) {
  const int64_t block_columns = tile_columns(columns);
  const int64_t blocks_down = divide_up(threads * kTasksPerThread, divide_up(columns, block_columns));
  const int64_t fewest_rows = divide_up(divide_up(kSmallestTask, std::max<int64_t>(work, 1)), block_columns);
  return {rows, columns, std::max(divide_up(rows, blocks_down), fewest_rows), block_columns};
}

}  // namespace ferrule::cpu
