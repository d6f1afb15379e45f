#include "cuda/tuning_points.h"

#include <gtest/gtest.h>

namespace ferrule::cuda {
namespace {

std::vector<TuningPoint> points_for_batch(Bounds range, int64_t typical) {
  Schedule schedule{{{"batch", range, typical}}, {{"input", DType::F32, {symbol(0, range), 3}}}, {}};
  schedule.main.inputs = {0};
  return tuning_points(schedule);
}

std::vector<int64_t> batches_of(const std::vector<TuningPoint>& points) {
  std::vector<int64_t> batches;
  batches.reserve(points.size());
  for (const TuningPoint& point : points) batches.push_back(point.symbols.at(0));
  return batches;
}

TEST(TuningPoints, SpanARangeAndServeUpToTheMiddleBetweenThem) {
  const std::vector<TuningPoint> points = points_for_batch({1, 64}, 1);
  ASSERT_EQ(batches_of(points), (std::vector<int64_t>{1, 4, 16, 64}));
  EXPECT_EQ(points[1].reach, std::vector<int64_t>{8});
  EXPECT_TRUE(points.back().timed);
  EXPECT_TRUE(points.back().reach.empty());
}

TEST(TuningPoints, IncludeTheTypicalSize) {
  EXPECT_EQ(batches_of(points_for_batch({2, 32}, 8)), (std::vector<int64_t>{2, 8, 32}));
}

TEST(TuningPoints, TimeOnlyTheTypicalSizeOfAnUnboundedInput) {
  const std::vector<TuningPoint> points = points_for_batch({0, kLargestSize}, 2);
  ASSERT_EQ(batches_of(points), (std::vector<int64_t>{2, 8, 32, 128}));
  EXPECT_TRUE(points[0].timed);
  EXPECT_FALSE(points[1].timed);
}

}  // namespace
}  // namespace ferrule::cuda
