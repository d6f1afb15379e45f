#include "measure/timing.h"

#include <gmock/gmock.h>

#include <barrier>
#include <numeric>

#include "ferrule/error.h"
#include "measure/random_inputs.h"
#include "measure/statistics.h"
#include "support/stopwatch.h"

namespace ferrule::measure {
namespace {

TEST(Timing, LeavesOutTheWarmUpAndMeetsBothLimits) {
  int runs_made = 0;
  const Round cold_at_first = [&](int runs) {
    std::vector<double> times(runs);
    for (double& us : times) us = runs_made++ < 10 ? 5000 : 1000;
    return times;
  };
  EXPECT_EQ(collect_samples(cold_at_first, {0.1, 0.25, 10}), std::vector<double>(250, 1000));
  EXPECT_EQ(collect_samples(cold_at_first, {0, 0.002, 77}).size(), 77);
  EXPECT_EQ(collect_samples([](int runs) { return std::vector<double>(runs, 0); }, {0, 0.01, 1}).size(),
            10000);
}

TEST(Timing, StreamsRunAtOnceAndReportOnlyWhatFollowsTheWarmUp) {
  // A round ends only if all three are in it.
  std::barrier meeting(3);
  std::vector<Round> streams;
  for (const double us : {10, 20, 30}) {
    streams.emplace_back([&meeting, us, is_cold = true](int runs) mutable {
      meeting.arrive_and_wait();
      return std::vector<double>(runs, std::exchange(is_cold, false) ? 5000 : us);
    });
  }
  const Stopwatch watch;
  const Timing timing = time_streams(streams, 0, {1e-6, 0, 2500});
  EXPECT_GE(timing.runs_per_s, 3 * 2500 / watch.seconds());
  EXPECT_EQ(timing.run_us.size(), 3 * 2500);
  for (const double us : {10, 20, 30}) EXPECT_EQ(std::ranges::count(timing.run_us, us), 2500);
}

TEST(Timing, AFailureOnOneStreamReachesTheCaller) {
  const std::vector<Round> streams = {[](int runs) { return std::vector<double>(runs, 1); },
                                      [](int /*runs*/) -> std::vector<double> { throw Error("failed"); }};
  EXPECT_THROW(time_streams(streams, 0, {}), Error);
}

TEST(Statistics, PercentilesAreSamples) {
  std::vector<double> samples(200);
  std::iota(samples.rbegin(), samples.rend(), 1);
  EXPECT_THAT(summarize(samples), ::testing::FieldsAre(1, 100.5, 100.5, 180, 198, 200));
  EXPECT_THAT(summarize({7}), ::testing::FieldsAre(7, 7, 7, 7, 7, 7));
}

TEST(RandomInputs, AreNeverZeroAndHaveUnitVariance) {
  for (const DType dtype : {DType::F16, DType::F32, DType::I8, DType::U8, DType::I64, DType::Bool}) {
    const Tensor tensor = random_tensor(dtype, {300000}, 0);
    double squares = 0;
    int zeros = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      squares += tensor.as_double(i) * tensor.as_double(i);
      zeros += tensor.as_double(i) == 0 ? 1 : 0;
    }
    EXPECT_EQ(zeros, 0) << name_of(dtype);
    if (is_float(dtype)) {
      EXPECT_NEAR(squares / 300000, 1, 0.01);
    }
  }
}

}  // namespace
}  // namespace ferrule::measure
