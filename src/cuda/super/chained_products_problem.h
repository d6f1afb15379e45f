// Recognises matrix steps of which each takes the rows of the one before, as sm90_chained.cuh runs them.
#pragma once

#include <optional>

#include "cuda/matrix_epilogue.h"
#include "cuda/super/group.h"

namespace ferrule::cuda {

struct ChainedProduct {
  int position = 0;
  MatrixProblem problem;
  MatrixEpilogue epilogue;
  /// The columns that a thread group holds at once: all, in whole spans, or a chunk for the middle.
  int tile_columns = 0;
  /// Whether its result reaches memory.
  bool is_written = true;

  /// In elements, for one tap.
  int64_t depth() const { return problem.input.dims.front().value().i; }
};

/// A window that slides by one pixel over a dense image of its result's size. Values are x, then y.
struct HaloWindow {
  std::array<int64_t, 2> image;
  std::array<int64_t, 2> pad;
  /// From a pixel's first tap to its last, in pixels.
  int64_t reach = 0;
  /// The pixels as the rows of a matrix, without its box's height.
  runtime::TensorMap pixels;
};

struct ChainedProducts {
  std::optional<ChainedProduct> head;
  std::optional<ChainedProduct> shortcut;
  ChainedProduct middle;
  std::optional<ChainedProduct> tail;
  /// Set if the head can take its input as a halo.
  std::optional<HaloWindow> sliding;
  /// Whether the middle has the second input, and so the shortcut the first one or the head's result.
  bool middle_is_second = false;
  /// Whether the middle's result leaves through shared memory.
  bool stages_result = false;
  /// The group's slots whose values never reach memory.
  std::vector<int> on_chip;

  /// The products that load the inputs. Without a shortcut, the second is null.
  const ChainedProduct& first() const;
  const ChainedProduct* second() const;
  std::vector<const ChainedProduct*> all() const;
  bool is_head(const ChainedProduct& product) const { return head && product.position == 0; }
  bool is_tail(const ChainedProduct& product) const { return product.position > middle.position; }
  bool loads_addend() const { return middle.epilogue.addend && !shortcut; }
  int chunks() const;
};

/// Each way of giving the steps their roles: two steps may be a head and a middle, or a middle and a tail.
std::vector<ChainedProducts> as_chained_products(const GroupView& group);

}  // namespace ferrule::cuda
