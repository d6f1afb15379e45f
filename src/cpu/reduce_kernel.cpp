#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/kernel.h"
#include "cpu/simd.h"
#include "cpu/tile_runner.h"
#include "expr/traverse.h"

namespace ferrule::cpu {
namespace {

/// A shorter axis does not fill the vectors of a tile's row.
constexpr int64_t kShortestFoldedAxis = 16;

/// A running combination in each lane. Float32 sums are moved into float64 now and then, so that their
/// error does not grow with the number of terms.
class Totals {
 public:
  Totals(Combine combine, DType dtype, Scratch& scratch)
      : operation_{combining_op(combine, dtype), dtype, dtype},
        function_(lane_function(operation_)),
        neutral_(neutral_element(combine, dtype).value()),
        lanes_(scratch.take<int64_t>(kTileElements)),
        wide_sums_(scratch.take<double>(kTileElements)) {}

  void start(int64_t count) {
    count_ = static_cast<int>(count);
    terms_ = 0;
    fill_lanes(lanes_, operation_.result_type, count_, neutral_);
  }

  void add(const void* values) {
    function_({operation_, {{{lanes_}, {values}}}, lanes_, count_});
    if (is_float_sum() && ++terms_ % kTermsInFloat32 == 0) move_to_wide_sums();
  }

  /// Combines each row of a tile of `values` into its lane of `folded`, the first into `first_lane`.
  void fold_rows(const void* values, const Block& tile, void* folded, int first_lane) const {
    const DType dtype = operation_.result_type;
    const int columns = static_cast<int>(tile.columns);
    if (dtype == DType::F32) {
      simd().fold_rows(operation_.op, static_cast<const float*>(values), static_cast<int>(tile.rows), columns,
                       static_cast<float*>(folded) + first_lane);
      return;
    }
    for (int row = 0; row < tile.rows; ++row) {
      Scalar total = neutral_;
      for (int i = row * columns; i < (row + 1) * columns; ++i) {
        total = apply(operation_.op, dtype, total, read_lane(values, dtype, i));
      }
      write_lane(folded, dtype, first_lane + row, total);
    }
  }

  const void* finish() {
    if (terms_ < kTermsInFloat32) return lanes_;
    auto* sums = static_cast<float*>(lanes_);
    for (int i = 0; i < count_; ++i) sums[i] = static_cast<float>(wide_sums_[i] + sums[i]);
    return lanes_;
  }

 private:
  static constexpr int64_t kTermsInFloat32 = 64;

  bool is_float_sum() const { return operation_.op == Op::Add && operation_.result_type == DType::F32; }

  void move_to_wide_sums() {
    if (terms_ == kTermsInFloat32) std::fill_n(wide_sums_, count_, 0.0);
    auto* sums = static_cast<float*>(lanes_);
    for (int i = 0; i < count_; ++i) wide_sums_[i] += sums[i];
    std::fill_n(sums, count_, 0.0F);
  }

  LaneOperation operation_;
  LaneFunction function_;
  Scalar neutral_;
  void* lanes_;
  double* wide_sums_;
  int count_ = 0;
  int64_t terms_ = 0;
};

/// How many of `loads` read neighbouring elements along `axis`.
int64_t contiguous_loads(const std::vector<Expr>& loads, int axis) {
  return std::count_if(loads.begin(), loads.end(), [&](const Expr& load) {
    const std::optional<Linear> linear = as_linear(load_indices(load)[0], axis);
    return linear && linear->coefficient.is(1);
  });
}

/// The reduced axis that makes better columns than the domain's innermost one does, or kNoAxis.
int axis_to_fold(const Shape& domain, const Reduce& reduce, int innermost) {
  const auto is_short = [](const Expr& extent) { return extent.bounds().max < kShortestFoldedAxis; };
  std::vector<Expr> loads = find_all(reduce.body, Op::Load);
  // A load that is the same for every term, as a softmax's maximum is, costs little either way.
  std::erase_if(loads, [&](const Expr& load) {
    const std::vector<Expr> indices = find_all(load, Op::Index);
    return std::all_of(indices.begin(), indices.end(),
                       [&](const Expr& i) { return i.id() < std::ssize(domain); });
  });
  int best_axis = kNoAxis;
  int64_t best_score =
      innermost == kNoAxis || is_short(domain[innermost]) ? -1 : contiguous_loads(loads, innermost);
  for (int i = static_cast<int>(reduce.extents.size()) - 1; i >= 0; --i) {
    if (is_short(reduce.extents[i])) continue;
    const int axis = static_cast<int>(domain.size()) + i;
    const int64_t score = contiguous_loads(loads, axis);
    if (score <= best_score) continue;
    best_axis = axis;
    best_score = score;
  }
  return best_axis;
}

/// A tile of results is combined in one of two ways. Either the body runs on that same tile for each reduced
/// point, or the results are the body's rows and a reduced axis, which is then folded, is its columns.
class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const Segment& segment, const Step& step, const Reduce& reduce)
      : reduce_(reduce),
        axes_(innermost_as_columns(step.domain, step.order)),
        folded_axis_(axis_to_fold(step.domain, reduce, axes_.column)) {
    if (folds() && axes_.column != kNoAxis) axes_.rows.push_back(std::exchange(axes_.column, kNoAxis));
    for (size_t i = 0; i < reduce.extents.size(); ++i) {
      const int axis = static_cast<int>(step.domain.size() + i);
      if (axis != folded_axis_) looped_axes_.push_back(axis);
    }
    body_ = compile_values(segment, step, folds() ? folded_axis_ : axes_.column, {&reduce.body, 1});
    stores_ = compile_stores(segment, step, axes_.column);
  }

  std::string tactic() const override { return folds() ? "reduction along rows" : "reduction across rows"; }

  void run(const Launch& launch) const override {
    const Dims reduced = evaluate_shape(reduce_.extents, launch.symbols);
    const int64_t terms = element_count(reduced);
    Dims extents = launch.domain;
    extents.insert(extents.end(), reduced.begin(), reduced.end());
    const BlockGrid grid =
        task_grid(axes_.row_count(extents), axes_.column_count(extents), terms, launch.pool.threads());
    launch.pool.run(grid.size(), [&](int64_t task, Scratch& scratch) {
      reduce_block(launch, extents, terms, grid.at(task), scratch);
    });
  }

 private:
  bool folds() const { return folded_axis_ != kNoAxis; }

  void reduce_block(const Launch& launch, const Dims& extents, int64_t terms, const Block& block,
                    Scratch& scratch) const {
    TileRunner stores(stores_, launch, extents, axes_.rows, scratch);
    // Without terms, not even the body's uniform loads may be made.
    std::optional<TileRunner> body;
    if (terms > 0) body.emplace(body_, launch, extents, axes_.rows, scratch);
    Totals totals(reduce_.combine, reduce_.body.dtype(), scratch);
    void* folded = scratch.take<int64_t>(kTileElements);

    const int64_t tile_rows = kTileElements / block.columns;
    stores.expect_rows_until(block.first_row + block.rows);
    for (int64_t row = 0; row < block.rows; row += tile_rows) {
      const Block tile{block.first_row + row, std::min(tile_rows, block.rows - row), block.first_column,
                       block.columns};
      totals.start(tile.rows * tile.columns);
      if (body) combine_from(0, {extents, tile, *body, totals, folded});
      stores.run(tile, totals.finish(), tile.columns);
    }
  }

  struct TileWork {
    const Dims& extents;
    const Block& tile;
    TileRunner& body;
    Totals& totals;
    void* folded;
  };

  /// Adds the terms for every index of the looped axes from `depth` on.
  void combine_from(size_t depth, const TileWork& work) const {
    if (depth < looped_axes_.size()) {
      const int axis = looped_axes_[depth];
      for (int64_t index = 0; index < work.extents[axis]; ++index) {
        work.body.set_index(axis, index);
        combine_from(depth + 1, work);
      }
    } else if (folds()) {
      fold_terms(work);
    } else {
      work.body.run(work.tile);
      work.totals.add(work.body.result(0));
    }
  }

  void fold_terms(const TileWork& work) const {
    const int64_t length = work.extents[folded_axis_];
    const int64_t width = tile_columns(length);
    const int64_t height = kTileElements / width;
    work.body.expect_rows_until(work.tile.first_row + work.tile.rows);
    for (int64_t column = 0; column < length; column += width) {
      for (int64_t row = 0; row < work.tile.rows; row += height) {
        const Block terms{work.tile.first_row + row, std::min(height, work.tile.rows - row), column,
                          std::min(width, length - column)};
        work.body.run(terms);
        work.totals.fold_rows(work.body.result(0), terms, work.folded, static_cast<int>(row));
      }
      work.totals.add(work.folded);
    }
  }

  Reduce reduce_;
  TileAxes axes_;
  int folded_axis_;
  std::vector<int> looped_axes_;
  TileProgram body_;
  TileProgram stores_;
};

}  // namespace

std::unique_ptr<Kernel> reduce_kernel(const Segment& segment, const Step& step, const Reduce& reduce) {
  return std::make_unique<ReduceKernel>(segment, step, reduce);
}

}  // namespace ferrule::cpu
