// The ways in which a team of threads copies one step of an operand, 128 bytes of depth, into a stage.
// A "line" is a row of the first operand or a column of the second. What lies outside an operand is zero.
#pragma once

#include "sm80.cuh"

namespace ferrule::sm80 {

/// Divides numbers below 2^31 in two instructions.
struct Divisor {
  u32 value;
  /// 2^shift / value + 1, where the shift is 31 + log2(value), rounded up.
  u32 multiplier;
  u32 shift;

  /// Leaves the quotient in `number`.
  u32 take_remainder(u32& number) const {
    const u32 whole = number;
    number = static_cast<u32>(u64{whole} * multiplier >> shift);
    return whole - number * value;
  }
};

/// Where a stage holds the element at `byte` of a line's depth. Both orders permute their 16-byte chunks, so
/// that neither copies nor `load_matrices` meet twice in a bank. Only 16-bit elements are ever transposed.
template <bool kIsTransposed>
u32 stage_offset(u32 line, u32 byte) {
  if constexpr (kIsTransposed) {
    return line / 8 * 1024 + (byte / 2 ^ line / 8 % 8) * 16 + line % 8 * 2;
  } else {
    return line * 128 + (byte ^ line % 8 * 16);
  }
}

/// The line of packed weights that holds a column.
inline u32 packed_line(u32 column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// Starts what the next kernel will read first on its way to the L2 cache.
template <int kThreads>
void prefetch_with_all_blocks(const char* data, u32 bytes, u32 blocks) {
  constexpr u32 kPieceBytes = 64;
  constexpr u32 kMostBlocks = 256;
  if (blockIdx.x >= kMostBlocks) return;
#pragma unroll 1
  for (u32 at = (blockIdx.x * kThreads + threadIdx.x) * kPieceBytes; at < bytes;
       at += min(blocks, kMostBlocks) * kThreads * kPieceBytes) {
    prefetch_to_l2(data + at);
  }
}

/// Whether an operand is computed rather than copied. It then fills the ring by itself.
template <class Operand>
inline constexpr bool kIsComputed = false;

/// Eight threads copy a line. This is where a thread's chunk goes, `lines_on` lines after its first.
inline u32 chunk_offset(u32 thread, int lines_on) {
  return stage_offset<false>(thread / 8 + lines_on % 8, thread % 8 * 16) + lines_on / 8 * 1024;
}

/// Constant weights, which were packed as stages hold them: [batch][step][padded column][128 bytes].
template <class Tile>
class PackedWeights {
 public:
  static constexpr bool kIsTransposed = false;
  static constexpr bool kIsPacked = true;

  struct Arguments {
    const char* data;
    u32 padded_columns;
    u32 steps;
  };

  PackedWeights(const Arguments& arguments, u32 batch, u32 first_line, u32 thread)
      : arguments_(arguments),
        line_(first_line + thread / 8),
        first_(arguments.data + (u64{batch} * arguments.steps * arguments.padded_columns + first_line) * 128 +
               thread * 16),
        to_(thread * 16) {}

  void copy(u32 stage, u32 step) const {
    const char* from = first_ + u64{step} * (arguments_.padded_columns * 128);
#pragma unroll
    for (int line = 0; line < Tile::kColumns; line += Tile::kTeamThreads / 8) {
      const bool inside = step < arguments_.steps && line_ + line / 32 * 32 < arguments_.padded_columns;
      copy_async<16>(stage + to_ + line * 128, from + line * 128, inside);
    }
  }

 private:
  const Arguments& arguments_;
  u32 line_;
  const char* first_;
  u32 to_;
};

/// Rows that are aligned and evenly spaced. Strides are in chunks of 16 bytes.
template <class Tile>
class MatrixRows {
  static constexpr int kRowsApart = Tile::kTeamThreads / 8;

 public:
  static constexpr bool kIsTransposed = false;
  static constexpr bool kIsPacked = false;

  struct Arguments {
    const char* data;
    u32 rows;
    u32 depth_chunks;
    u32 row_stride;
  };

  MatrixRows(const Arguments& arguments, u32 /*batch*/, u32 first_line, u32 thread)
      : arguments_(arguments), row_(first_line + thread / 8), thread_(thread) {}

  void copy(u32 stage, u32 step) const {
    const u32 chunk = step * 8 + thread_ % 8;
#pragma unroll
    for (int line = 0; line < Tile::kRows; line += kRowsApart) {
      const u32 row = row_ + line;
      copy_async<16>(stage + chunk_offset(thread_, line),
                     arguments_.data + u64{row * arguments_.row_stride + chunk} * 16,
                     row < arguments_.rows && chunk < arguments_.depth_chunks);
    }
  }

 private:
  const Arguments& arguments_;
  u32 row_;
  u32 thread_;
};

/// The windows of a 2-D convolution on aligned pixels. Strides are in chunks of 16 bytes. All arithmetic
/// wraps, so a coordinate in the padding before an axis compares as too large.
template <class Tile>
class WindowRows {
  static constexpr int kRowsApart = Tile::kTeamThreads / 8;
  static constexpr int kCount = Tile::kRows / kRowsApart;

 public:
  static constexpr bool kIsTransposed = false;
  static constexpr bool kIsPacked = false;

  struct Axis {
    Divisor outputs;
    u32 size;
    u32 stride;
    u32 dilation;
    u32 pad;
    u32 pixel_stride;
  };

  struct Arguments {
    const char* data;
    u32 rows;
    u32 channel_chunks;
    u32 image_stride;
    u32 steps;
    Divisor steps_per_tap;
    Divisor filter_width;
    Axis x;
    Axis y;
  };

  WindowRows(const Arguments& arguments, u32 /*batch*/, u32 first_line, u32 thread)
      : arguments_(arguments), thread_(thread) {
    const Axis& x = arguments.x;
    const Axis& y = arguments.y;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // Rows past the end repeat the last one, and nobody writes their results.
      u32 rest = min(first_line + thread / 8 + i * kRowsApart, arguments.rows - 1);
      Origin& origin = origins_[i];
      origin.x = x.outputs.take_remainder(rest) * x.stride - x.pad;
      origin.y = y.outputs.take_remainder(rest) * y.stride - y.pad;
      origin.chunk = rest * arguments.image_stride + origin.y * y.pixel_stride + origin.x * x.pixel_stride;
    }
  }

  void copy(u32 stage, u32 step) const {
    const Axis& x = arguments_.x;
    const Axis& y = arguments_.y;
    u32 tap = step;
    const u32 chunk = arguments_.steps_per_tap.take_remainder(tap) * 8 + thread_ % 8;
    const u32 right = arguments_.filter_width.take_remainder(tap) * x.dilation;
    const u32 down = tap * y.dilation;
    const u32 moved = down * y.pixel_stride + right * x.pixel_stride + chunk;
    const bool has_depth = step < arguments_.steps && chunk < arguments_.channel_chunks;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Origin& origin = origins_[i];
      const bool inside = has_depth && origin.x + right < x.size && origin.y + down < y.size;
      copy_async<16>(stage + chunk_offset(thread_, i * kRowsApart),
                     arguments_.data + u64{origin.chunk + moved} * 16, inside);
    }
  }

 private:
  struct Origin {
    u32 x;
    u32 y;
    u32 chunk;
  };

  const Arguments& arguments_;
  u32 thread_;
  Origin origins_[kCount];
};

/// Where a piece of an operand is, and whether it is there at all rather than padding.
struct Piece {
  const void* address;
  bool inside;
};

/// Any other operand. The generated `Source` locates pieces of `kWidth` elements that are neighbours in
/// memory, along the lines or along the depth, and counts that axis in pieces.
template <class Tile, int kLines, class Source, bool kIsColumns>
class Gathered {
  static constexpr int kElementBytes = sizeof(typename Tile::Element);
  static constexpr int kPieceBytes = Source::kWidth * kElementBytes;
  static constexpr int kLineWidth = Source::kAlongLines ? Source::kWidth : 1;
  static constexpr int kDepthWidth = Source::kAlongLines ? 1 : Source::kWidth;
  static constexpr int kDepthPieces = 128 / kElementBytes / kDepthWidth;
  static constexpr int kLinePieces = kLines / kLineWidth;
  static constexpr int kCount = kLinePieces * kDepthPieces / Tile::kTeamThreads;
  /// More at once would take too many registers.
  static constexpr int kAtOnce = kCount < 8 ? kCount : 8;
  /// A piece that is too small for an asynchronous copy.
  using Short = Choose<kPieceBytes == 1, u8, u16>;

 public:
  static constexpr bool kIsTransposed = Source::kAlongLines && kElementBytes == 2;
  static constexpr bool kIsPacked = false;

  struct Arguments {
    u32 line_pieces;
    u32 depth_pieces;
    Source source;
  };

  Gathered(const Arguments& arguments, u32 batch, u32 first_line, u32 thread)
      : arguments_(arguments), batch_(batch), first_line_(first_line / kLineWidth), thread_(thread) {}

  void copy(u32 stage, u32 step) const {
#pragma unroll 1
    for (int first = 0; first < kCount; first += kAtOnce) {
      u32 places[kAtOnce];
      Short elements[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 number = (first + i) * Tile::kTeamThreads + thread_;
        const u32 line = Source::kAlongLines ? number % kLinePieces : number / kDepthPieces;
        const u32 depth = Source::kAlongLines ? number / kLinePieces : number % kDepthPieces;
        const Piece piece = locate(first_line_ + line, step * kDepthPieces + depth);
        places[i] = stage + stage_offset<kIsTransposed>(stage_line(line * kLineWidth),
                                                        depth * kDepthWidth * kElementBytes);
        if constexpr (kPieceBytes >= 4) {
          copy_async<kPieceBytes>(places[i], piece.address, piece.inside);
        } else {
          elements[i] = piece.inside ? *static_cast<const Short*>(piece.address) : 0;
        }
      }
      if constexpr (kPieceBytes < 4) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) store_shared(places[i], elements[i]);
      }
    }
  }

 private:
  /// Columns take the order of packed weights where they can, which leaves each thread whole octets.
  static u32 stage_line(u32 line) {
    if constexpr (!kIsColumns || kIsTransposed) return line;
    return packed_line(line);
  }

  /// Generated code is simplified for indices in range, and gets no others.
  Piece locate(u32 line, u32 depth) const {
    const Piece piece = arguments_.source.locate(batch_, min(line, arguments_.line_pieces - 1),
                                                 min(depth, arguments_.depth_pieces - 1));
    return {piece.address, piece.inside && depth < arguments_.depth_pieces};
  }

  const Arguments& arguments_;
  u32 batch_;
  u32 first_line_;
  u32 thread_;
};

}  // namespace ferrule::sm80
