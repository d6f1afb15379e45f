// What Hopper's matrix kernel is told about its work.
#pragma once

#include "memory.cuh"

namespace ferrule::sm90 {

/// Sizes are arguments, so that all layers with one tile and epilogue share a binary.
struct MatrixProblem {
  /// [depth step][padded column][128 bytes], as the stages hold them.
  const char* weights;
  int rows;
  int columns;
  int depth_steps;
  int stages;
  /// Takes the tiles last to first, to begin with what the kernel before left in the cache.
  int reversed;
  /// What the next kernel will read first.
  const char* prefetch;
  int prefetch_bytes;
};

/// A filter width of 0 means that the input is a plain matrix.
struct Window {
  int steps_per_tap;
  int filter_width;
  int output_width;
  int output_height;
  int stride_x;
  int stride_y;
  int dilation_x;
  int dilation_y;
  int pad_x;
  int pad_y;
};

/// The blocks that deal out a product's tiles. sm90_joined.cuh has the other forms of this and the next.
struct WholeGrid {
  static u32 index() { return blockIdx.x; }
  static u32 count() { return gridDim.x; }
};

/// A second product for the same tiles, whose depth comes before the problem's own.
template <class Tile>
struct NoShortcut {
  using OutputTile = Tile;
  static constexpr bool kExists = false;
  static constexpr int depth_steps = 0;
};

}  // namespace ferrule::sm90
