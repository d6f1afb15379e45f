// What the patch kernel is made of: the layout of its input, the product on mma.sync, and maxima.
#pragma once

#include "sm80.cuh"

namespace ferrule::patch {

template <class Patch>
using Sum = Choose<sizeof(typename Patch::Input) == 1, i32, float>;

/// Where the input patch holds a 16-byte chunk of one of its rows. Chunks are dealt to planes so that what
/// neighbouring outputs read for one tap lies side by side, whatever the strides.
template <class Patch>
constexpr u32 place_of(u32 row, u32 chunk) {
  constexpr u32 kPlanesAcross = Patch::kPixelChunks * Patch::kStrideX;
  return (row % Patch::kStrideY * kPlanesAcross + chunk % kPlanesAcross) * Patch::kPlaneBytes +
         (row / Patch::kStrideY * Patch::kPitch + chunk / kPlanesAcross) * 16;
}

/// Where the first output finds a chunk of its depth.
template <class Patch>
constexpr u32 place_of_depth(int chunk) {
  const int tap = chunk / Patch::kTapChunks;
  return place_of<Patch>(
      tap / Patch::kFilterWidth * Patch::kDilationY,
      tap % Patch::kFilterWidth * Patch::kDilationX * Patch::kPixelChunks + chunk % Patch::kTapChunks);
}

/// A part of the depth has two chunks, which wgmma wants in the order of their addresses.
template <class Patch>
constexpr int chunk_of_part(int part, int half) {
  return 2 * part + (place_of_depth<Patch>(2 * part) < place_of_depth<Patch>(2 * part + 1) ? half : 1 - half);
}

template <class Patch>
constexpr u32 place_of_part(int part, int half) {
  return place_of_depth<Patch>(chunk_of_part<Patch>(part, half));
}

/// Multiplies a warp's weights by a run of pixels with mma.sync.
template <class Patch>
struct WarpProduct {
  static void publish_input() {}

  static void multiply(Sum<Patch> (&sums)[Patch::kRun / 2], const u32 (&weights)[Patch::kParts][4], u32 run) {
    const u32 lane = threadIdx.x % 32;
    const u32 pixel = run + (lane / 16 * 8 + lane % 8) * 16;
    Sum<Patch> blocks[Patch::kRun / 8][4] = {};
#pragma unroll
    for (int part = 0; part < Patch::kParts; ++part) {
      const u32 first =
          pixel + (lane / 8 % 2 == 0 ? place_of_part<Patch>(part, 0) : place_of_part<Patch>(part, 1));
#pragma unroll
      for (int block = 0; block < Patch::kRun / 8; block += 2) {
        u32 pixels[4];
        sm80::load_matrices<false>(pixels, first + block * 128);
        add(blocks[block], weights[part], pixels[0], pixels[1]);
        add(blocks[block + 1], weights[part], pixels[2], pixels[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < Patch::kRun / 2; ++i) sums[i] = blocks[i / 4][i % 4];
  }

 private:
  static void add(Sum<Patch> (&sums)[4], const u32 (&weights)[4], u32 low, u32 high) {
    if constexpr (kSame<typename Patch::Input, u8>) {
      sm80::multiply_add_unsigned_columns(sums, weights, low, high);
    } else {
      sm80::multiply_add<typename Patch::Input>(sums, weights, low, high);
    }
  }
};

/// The largest of several octets, found without unpacking them.
template <class T>
class Largest {
 public:
  Largest() {
#pragma unroll
    for (u32& word : words_) word = kLowest;
  }

  void take(const Vector<T, 8>& octet) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Bytes compete as the upper halves of 16-bit numbers, the even ones apart from the odd.
      const u32 word = sizeof(T) == 2 ? octet.words[i] : octet.words[i / 2] << (i % 2 == 0 ? 8 : 0);
      words_[i] = sm80::larger_halves<Compared>(words_[i], word);
    }
  }

  auto operator[](int lane) const {
    if constexpr (sizeof(T) == 2) return widen(bit_cast<T>(words_[lane / 2] >> lane % 2 * 16));
    if constexpr (sizeof(T) == 1)
      return bit_cast<T>(words_[lane / 4 * 2 + lane % 2] >> (lane % 4 / 2 * 16 + 8));
  }

 private:
  using Compared = Choose<sizeof(T) == 2, T, Choose<kSame<T, i8>, i16, u16>>;
  static constexpr u32 kLowest = kSame<T, Half>     ? 0xFC00FC00
                                 : kSame<T, BFloat> ? 0xFF80FF80
                                 : kSame<T, i8>     ? 0x80008000
                                                    : 0;
  u32 words_[4];
};

}  // namespace ferrule::patch
