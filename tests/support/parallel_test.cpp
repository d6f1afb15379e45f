#include "support/parallel.h"

#include <gmock/gmock.h>

#include "helpers/error_of.h"
#include "support/error.h"

namespace ferrule {
namespace {

TEST(Parallel, VisitsEachIndexOnce) {
  std::vector<int> visits(1000, 0);
  parallel_for(1000, [&](int64_t i) { ++visits[i]; });
  EXPECT_THAT(visits, ::testing::Each(1));
}

TEST(Parallel, RethrowsTheFailureOfTheLowestIndex) {
  const auto work = [](int64_t i) {
    if (i >= 7) fail("index {}", i);
  };
  EXPECT_EQ(error_of([&] { parallel_for(100, work); }), "index 7");
}

}  // namespace
}  // namespace ferrule
