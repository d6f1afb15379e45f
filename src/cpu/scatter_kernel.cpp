#include "cpu/kernel.h"
#include "cpu/tile_runner.h"
#include "expr/traverse.h"

namespace ferrule::cpu {
namespace {

/// Updates are made in row-major order by one thread, so colliding ones always give the same result.
class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Segment& segment, const Step& step)
      : anchor_(*step.as<ScatterAnchor>()),
        store_(step.stores.front()),
        stored_(segment.buffer_of(step, store_.slot).dtype),
        axes_(
            axis_as_columns(static_cast<int>(step.domain.size()), static_cast<int>(step.domain.size()) - 1)),
        updates_(compile_values(segment, step, axes_.column,
                                std::array{anchor_.guard, guarded(store_.offset, anchor_.guard),
                                           guarded(store_.value, anchor_.guard)})) {}

  std::string tactic() const override { return "scatter"; }

  void run(const Launch& launch) const override {
    const int64_t columns = axes_.column_count(launch.domain);
    const int64_t width = tile_columns(columns);
    const BlockGrid tiles{axes_.row_count(launch.domain), columns,
                          width < columns ? 1 : kTileElements / width, width};
    launch.pool.run(1, [&](int64_t /*task*/, Scratch& scratch) {
      TileRunner runner(updates_, launch, launch.domain, axes_.rows, scratch);
      for (int64_t position = 0; position < tiles.size(); ++position) {
        const Block tile = tiles.at(position);
        runner.run(tile);
        update(launch.slots[store_.slot], runner, static_cast<int>(tile.rows * tile.columns));
      }
    });
  }

 private:
  void update(void* buffer, const TileRunner& runner, int count) const {
    const auto* guards = runner.result<BoolLane>(0);
    const auto* offsets = runner.result<int64_t>(1);
    const void* values = runner.result(2);
    if (!anchor_.combine) {
      write_rows({offsets, guards, count}, buffer, stored_, values);
      return;
    }
    const DType dtype = compute_type(stored_);
    const Op op = combining_op(*anchor_.combine, dtype);
    for (int i = 0; i < count; ++i) {
      if (guards[i] == 0) continue;
      const Scalar old = read_scalar(buffer, stored_, offsets[i]);
      write_scalar(buffer, stored_, offsets[i], apply(op, dtype, old, read_lane(values, dtype, i)));
    }
  }

  const ScatterAnchor& anchor_;
  const Store& store_;
  DType stored_;
  TileAxes axes_;
  TileProgram updates_;
};

}  // namespace

std::unique_ptr<Kernel> scatter_kernel(const Segment& segment, const Step& step) {
  return std::make_unique<ScatterKernel>(segment, step);
}

}  // namespace ferrule::cpu
