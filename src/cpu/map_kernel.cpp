#include "cpu/kernel.h"
#include "cpu/tile_runner.h"

namespace ferrule::cpu {
namespace {

class MapKernel final : public Kernel {
 public:
  MapKernel(const Segment& segment, const Step& step)
      : axes_(innermost_as_columns(step.domain, step.order)),
        stores_(compile_stores(segment, step, axes_.column)) {}

  std::string tactic() const override { return "element-wise"; }

  void run(const Launch& launch) const override {
    const BlockGrid grid = task_grid(axes_.row_count(launch.domain), axes_.column_count(launch.domain), 1,
                                     launch.pool.threads());
    launch.pool.run(grid.size(), [&](int64_t task, Scratch& scratch) {
      TileRunner(stores_, launch, launch.domain, axes_.rows, scratch).run_rows(grid.at(task));
    });
  }

 private:
  TileAxes axes_;
  TileProgram stores_;
};

}  // namespace

std::unique_ptr<Kernel> map_kernel(const Segment& segment, const Step& step) {
  return std::make_unique<MapKernel>(segment, step);
}

}  // namespace ferrule::cpu
