// The input of a head whose window slides by one pixel over an image of its result's size. A tile's pixels
// and their neighbours are then one run of rows, which is loaded once instead of once for each tap.
#pragma once

#include "sm90.cuh"

namespace ferrule::sm90 {

/// `Shape` has the image's and the window's sizes, and `kPieces` loads of `kPieceRows` rows for each of
/// `kSlices` slices of 128 bytes. Without slices there is no halo.
template <class Shape>
class Halo {
  static constexpr int kSliceBytes = Shape::kPieces * Shape::kPieceRows * 128;

 public:
  static constexpr int kBytes = Shape::kSlices * kSliceBytes;
  static constexpr int kSteps = Shape::kFilterX * Shape::kFilterY * Shape::kSlices;

  /// `zeros` is 128 bytes of them, which stand in for the padding.
  Halo(u32 rows, u32 zeros, Barrier barriers)
      : rows_(rows), zeros_(zeros), full_(barriers), empty_(barriers[1]) {}

  void set_up(int warps) const {
    full_.initialize(1);
    empty_.initialize(warps);
  }

  void load(const TensorMap& input, int depth, int row, int round) const {
    if (round > 0) empty_.wait((round - 1) & 1);
    full_.arrive_and_expect(kBytes);
    const int first = row - Shape::kPadY * Shape::kWidth - Shape::kPadX;
#pragma unroll
    for (int i = 0; i < Shape::kSlices * Shape::kPieces; ++i) {
      load_tile(rows_ + i * Shape::kPieceRows * 128, input, i / Shape::kPieces * depth,
                first + i % Shape::kPieces * Shape::kPieceRows, full_);
    }
  }

  /// Waits for the tile's rows. Gives a bit for each tap that lies in the image, for this lane's pixel.
  u32 take(int row, int warp, int round) const {
    const u32 pixel = row + own_row(warp);
    const int x = pixel % Shape::kWidth - Shape::kPadX;
    const int y = pixel / Shape::kWidth % Shape::kHeight - Shape::kPadY;
    u32 across = 0;
#pragma unroll
    for (int i = 0; i < Shape::kFilterX; ++i)
      across |= u32{static_cast<u32>(x + i * Shape::kDilationX) < Shape::kWidth} << i;
    u32 taps = 0;
#pragma unroll
    for (int i = 0; i < Shape::kFilterY; ++i)
      taps |=
          static_cast<u32>(y + i * Shape::kDilationY) < Shape::kHeight ? across << i * Shape::kFilterX : 0;
    compute_now(taps);
    full_.wait(round & 1);
    return taps;
  }

  /// A warp's share of one step of depth, as `wgmma` takes it from registers.
  template <int kParts>
  void read(u32 (&words)[kParts][4], int step, u32 taps, int warp) const {
    const int tap = step / Shape::kSlices;
    u32 row = own_row(warp);
    // Or the addresses of all taps would be kept in registers from tile to tile.
    compute_now(row);
    row +=
        tap / Shape::kFilterX * Shape::kDilationY * Shape::kWidth + tap % Shape::kFilterX * Shape::kDilationX;
    const u32 line =
        (taps >> tap & 1) != 0 ? rows_ + step % Shape::kSlices * kSliceBytes + row * 128 : zeros_;
    const u32 address = line + (threadIdx.x % 32 / 16 ^ row % 8) * 16;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[part][0]), "=r"(words[part][1]), "=r"(words[part][2]), "=r"(words[part][3])
                   : "r"(address ^ part * 32)
                   : "memory");
    }
  }

  void release() const {
    if (threadIdx.x % 32 == 0) empty_.arrive();
  }

 private:
  static u32 own_row(int warp) { return warp * 16 + threadIdx.x % 16; }

  u32 rows_;
  u32 zeros_;
  Barrier full_;
  Barrier empty_;
};

struct NoHalo {
  static constexpr int kSlices = 0, kPieces = 0, kPieceRows = 0, kFilterX = 0, kFilterY = 0;
};

}  // namespace ferrule::sm90
