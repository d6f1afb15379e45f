#include "schedule/memory.h"

#include <gmock/gmock.h>

#include <random>

#include "helpers/error_of.h"

namespace ferrule {
namespace {

TEST(Arena, EachBufferLiesJustAboveTheEarlierOnesAliveWithIt) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    SegmentMemory memory;
    std::vector<int64_t> sizes;
    for (int i = 0; i < 30; ++i) {
      const int64_t elements = random() % 300;
      const int first = static_cast<int>(random() % 20);
      memory.buffers.push_back({"", DType::F32, {symbol(0) * elements}});
      memory.stacking.push_back({i, first, first + static_cast<int>(random() % 6)});
      sizes.push_back((3 * elements * 4 + 255) / 256 * 256);
    }
    const std::vector<int64_t> symbols = {3};
    const ArenaPlacement placement = place_in_arena(memory, symbols);

    int64_t top = 0;
    std::vector<int64_t> live(30, 0);
    for (const Lifetime& life : memory.stacking) {
      int64_t offset = 0;
      for (const Lifetime& earlier : std::span(memory.stacking).first(life.buffer)) {
        if (earlier.first_step > life.last_step || life.first_step > earlier.last_step) continue;
        offset = std::max(offset, placement.offsets[earlier.buffer] + sizes[earlier.buffer]);
      }
      ASSERT_EQ(placement.offsets[life.buffer], offset);
      top = std::max(top, offset + sizes[life.buffer]);
      for (int step = life.first_step; step <= life.last_step; ++step) live[step] += sizes[life.buffer];
    }
    EXPECT_EQ(placement.bytes, top);
    EXPECT_EQ(peak_live_bytes(memory, symbols), *std::max_element(live.begin(), live.end()));
  }
}

TEST(Arena, RefusesSizesThatWouldOverflow) {
  const SegmentMemory memory{{{"huge", DType::F64, {symbol(0), symbol(0)}}}, {{0, 0, 0}}};
  const std::vector<int64_t> symbols = {int64_t{1} << 31};
  EXPECT_THAT(error_of([&] { place_in_arena(memory, symbols); }), ::testing::HasSubstr("too"));
}

}  // namespace
}  // namespace ferrule
