// The patch kernel's product on wgmma.
#pragma once

#include "patch.cuh"
#include "sm90.cuh"

namespace ferrule::patch {

template <class Patch>
struct WarpGroupProduct {
  static void publish_input() { sm90::fence_async_proxy(); }

  static void multiply(Sum<Patch> (&sums)[Patch::kRun / 2], const u32 (&weights)[Patch::kParts][4], u32 run) {
    // The shuffle tells the compiler that the whole warp has one address.
    const u32 start = (__shfl_sync(~0U, run, 0) & 0x3FFFF) >> 4;
    sm90::wgmma_fence();
#pragma unroll
    for (int part = 0; part < Patch::kParts; ++part) {
      // With no swizzle: the distance between the halves of the depth, and then between eights of pixels.
      const u32 first = place_of_part<Patch>(part, 0) >> 4;
      const u32 gap = (place_of_part<Patch>(part, 1) >> 4) - first;
      Patch::multiply(sums, weights[part], u64{start + (first | gap << 16)} | u64{128 >> 4} << 32, part > 0);
    }
    sm90::wgmma_commit();
    sm90::wgmma_wait<0>();
    sm90::pin(sums);
  }
};

}  // namespace ferrule::patch
