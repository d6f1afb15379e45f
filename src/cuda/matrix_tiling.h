#pragma once

#include <algorithm>

#include "cuda/matrix_problem.h"

namespace ferrule::cuda {

/// For a kernel that takes all tiles of some rows before those of the next.
inline Tiling matrix_tiling(const Step& step, const ResultMatrix& result, const Expr& tiles, int tile_rows,
                            int tile_columns) {
  const std::optional<int64_t> columns = result.columns.as_integer();
  const bool walks_rows = step.order.back() == result.column_axis && result.groups == 1 &&
                          std::is_sorted(step.order.begin(), step.order.end() - 1);
  if (!columns || !walks_rows) return {tiles};
  return {tiles, (*columns + tile_columns - 1) / tile_columns, tile_rows * *columns};
}

}  // namespace ferrule::cuda
