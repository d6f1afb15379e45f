// A convolution with one filter for each channel, read in place from a channels-last input.
#include <algorithm>

#include "cpu/conv_windows.h"
#include "cpu/simd.h"
#include "cpu/tile_runner.h"

namespace ferrule::cpu {
namespace {

/// Bounds the table of a tile's input rows.
constexpr int64_t kMostDepthwiseTaps = 4096;

/// A tile of many channels has too few pixels to be worth locating alone.
constexpr int64_t kTilesLocatedTogether = 32;

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Segment& segment, const Step& step)
      : anchor_(*step.as<ConvAnchor>()),
        weight_type_(segment.buffer_of(step, anchor_.weights.slot).dtype),
        axes_(axis_as_columns(static_cast<int>(step.domain.size()), 1)),
        epilogue_(compile_stores(segment, step, axes_.column)) {}

  std::string tactic() const override {
    return std::string("depthwise convolution ") + simd().instruction_set;
  }

  void run(const Launch& launch) const override {
    const ConvWindows windows(anchor_, launch.domain, launch.symbols);
    const BoundView weights = bind_view(anchor_.weights, launch.symbols);
    const BlockGrid grid = task_grid(axes_.row_count(launch.domain), axes_.column_count(launch.domain),
                                     divide_up(windows.taps(), 4), launch.pool.threads());
    launch.pool.run(grid.size(), [&](int64_t task, Scratch& scratch) {
      const Block block = grid.at(task);
      convolve(launch, windows, read_weights(launch, weights, block, scratch), block, scratch);
    });
  }

 private:
  /// The block's weights as [tap][channel].
  const float* read_weights(const Launch& launch, const BoundView& view, const Block& block,
                            Scratch& scratch) const {
    const std::span<const StridedAxis> window = std::span(view.axes).subspan(2);
    const int64_t taps = point_count(window);
    auto* offsets = scratch.take<int64_t>(taps);
    offsets_of_points(window, 0, taps, offsets);
    auto* weights = scratch.take<float>(taps * block.columns);
    const RowCopy copy{.row_offsets = offsets,
                       .rows = static_cast<int>(taps),
                       .offset = view.offset + block.first_column * view.axes[0].stride,
                       .stride = view.axes[0].stride,
                       .columns = static_cast<int>(block.columns),
                       .pitch = block.columns};
    read_rows(copy, launch.slots[anchor_.weights.slot], weight_type_, weights);
    return weights;
  }

  void convolve(const Launch& launch, const ConvWindows& windows, const float* weights, const Block& block,
                Scratch& scratch) const {
    static constexpr std::array<float, kTileElements> kPadding{};
    const auto* input = static_cast<const float*>(launch.slots[anchor_.input.slot]);
    const int64_t taps = windows.taps();
    const int64_t tile_rows = kTileElements / block.columns;
    const auto** inputs = scratch.take<const float*>(tile_rows * taps);
    auto* sums = scratch.take<float>(kTileElements);
    TileRunner epilogue(epilogue_, launch, launch.domain, axes_.rows, scratch);
    epilogue.expect_rows_until(block.first_row + block.rows);

    ConvWindows::Pixels pixels;
    const int64_t located_rows = tile_rows * kTilesLocatedTogether;
    for (int64_t row = 0; row < block.rows; row += tile_rows) {
      const Block tile{block.first_row + row, std::min(tile_rows, block.rows - row), block.first_column,
                       block.columns};
      const int64_t first_pixel = row % located_rows;
      if (first_pixel == 0) pixels = windows.locate(tile.first_row, std::min(located_rows, block.rows - row));
      const float** next = inputs;
      for (int64_t pixel = first_pixel; pixel < first_pixel + tile.rows; ++pixel) {
        const int64_t corner = pixels.offsets[pixel] + tile.first_column;
        for (int64_t tap = 0; tap < taps; ++tap) {
          *next++ = windows.is_inside(pixels, pixel, tap) ? input + (corner + windows.tap_offset(tap))
                                                          : kPadding.data();
        }
      }
      simd().multiply_depthwise({inputs, weights, tile.columns, sums, static_cast<int>(tile.rows),
                                 static_cast<int>(taps), static_cast<int>(tile.columns)});
      epilogue.run(tile, sums, tile.columns);
    }
  }

  const ConvAnchor& anchor_;
  DType weight_type_;
  TileAxes axes_;
  TileProgram epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> depthwise_kernel(const Segment& segment, const Step& step) {
  const ConvAnchor& anchor = *step.as<ConvAnchor>();
  const Shape& filters = anchor.weights.shape;
  const bool fits = filters[0].is(anchor.conv.groups) && filters[1].is(1) && anchor.input.strides[1].is(1) &&
                    product(std::span(filters).subspan(2)).bounds().max <= kMostDepthwiseTaps &&
                    segment.buffer_of(step, anchor.input.slot).dtype == DType::F32;
  return fits ? std::make_unique<DepthwiseKernel>(segment, step) : nullptr;
}

}  // namespace ferrule::cpu
