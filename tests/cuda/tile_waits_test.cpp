// A persistent kernel's waits and a chain's slices, against what each point really loads and stores.
#include "cuda/super/tile_waits.h"

#include <gmock/gmock.h>

#include "cuda/super/slices.h"
#include "helpers/residual_network.h"
#include "passes/pipeline.h"

namespace ferrule::cuda {
namespace {

/// The first bottleneck of a small network: 1x1, 3x3 and 1x1 convolutions of 64 channels on 3 images of
/// 16x16.
class TileWaitsTest : public ::testing::Test {
 protected:
  static constexpr int64_t kSide = 16;
  static constexpr int64_t kChannels = 64;
  static constexpr int64_t kPixels = 3 * kSide * kSide;
  static constexpr int64_t kTilePixels = 32;

  TileWaits plan() const {
    const MemberTasks tasks{{kPixels / kTilePixels, 1, kTilePixels * kChannels}};
    return plan_waits(group, std::vector(3, tasks)).value();
  }

  const Program program =
      passes::lower(testing::ResidualNetwork({3, 3, 2 * kSide, 2 * kSide}).model(),
                    {.precision = passes::Precision::Fp16, .tensor_cores = true, .for_gpu = true});
  const GroupView group{program, program.segments[0], 2, 3};
};

TEST_F(TileWaitsTest, ATileWaitsForEachTileInItsWindowsAndForFewOthers) {
  const TileWaits waits = plan();
  const auto counter_of = [&](int member, int64_t pixel) {
    return waits.members[member].first_counter + static_cast<int>(pixel / kTilePixels);
  };
  for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
    const std::vector<TileWait>& own = waits.members[1].waits.at(pixel / kTilePixels);
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t x = pixel % kSide + tap % 3 - 1;
      const int64_t y = pixel / kSide % kSide + tap / 3 - 1;
      if (x < 0 || x >= kSide || y < 0 || y >= kSide) continue;
      const TileWait needed{counter_of(0, pixel - pixel % (kSide * kSide) + y * kSide + x), 1};
      EXPECT_THAT(own, ::testing::Contains(needed)) << pixel;
    }
    EXPECT_THAT(waits.members[2].waits.at(pixel / kTilePixels),
                ::testing::Contains(TileWait{counter_of(1, pixel), 1}));
  }
  EXPECT_THAT(waits.members[1].waits[0],
              ::testing::Each(::testing::Field(
                  &TileWait::counter,
                  ::testing::AllOf(::testing::Ge(counter_of(0, 0)), ::testing::Le(counter_of(0, 0) + 1)))));
  EXPECT_FALSE(waits.members[2].is_awaited);
}

TEST_F(TileWaitsTest, TheCheckFindsWaitsThatCannotEnd) {
  EXPECT_EQ(why_deadlocks(plan()), std::nullopt);
  TileWaits backwards = plan();
  backwards.members[1].waits[0][0] = {2, 0};
  EXPECT_THAT(why_deadlocks(backwards),
              ::testing::Optional(::testing::HasSubstr("no earlier member raises")));
  TileWaits greedy = plan();
  greedy.members[1].waits[0][0].target = 2;
  EXPECT_THAT(why_deadlocks(greedy), ::testing::Optional(::testing::HasSubstr("it ends at 1")));
  TileWaits silent = plan();
  silent.members[0].is_awaited = false;
  EXPECT_NE(why_deadlocks(silent), std::nullopt);
}

TEST_F(TileWaitsTest, ImagesAreSlicesButRowsOfOneImageAreNot) {
  EXPECT_EQ(independent_slices(group, 132), 3);
  EXPECT_EQ(independent_slices(group, 2), 1);
  const Program single =
      passes::lower(testing::ResidualNetwork({1, 3, 32, 32}).model(),
                    {.precision = passes::Precision::Fp16, .tensor_cores = true, .for_gpu = true});
  EXPECT_EQ(independent_slices({single, single.segments[0], 2, 3}, 132), 1);
}

}  // namespace
}  // namespace ferrule::cuda
