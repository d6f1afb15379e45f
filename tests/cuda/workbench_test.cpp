#include "cuda/workbench.h"

#include <gtest/gtest.h>

#include <set>

namespace ferrule::cuda {
namespace {

TEST(WorkbenchTest, EveryRowOfAFoldedNormGetsAVarianceOfItsOwnWellAboveZero) {
  constexpr int64_t kRows = 4096;
  for (const int64_t spans : {1, 3, 24}) {
    const std::vector<float> totals = plausible_row_totals(spans * kRows * 2);
    std::set<double> distinct;
    for (int64_t row = 0; row < kRows; ++row) {
      double sum = 0;
      double squares = 0;
      for (int64_t span = 0; span < spans; ++span) {
        sum += totals[(span * kRows + row) * 2];
        squares += totals[(span * kRows + row) * 2 + 1];
      }
      ASSERT_GT(squares - sum * sum / static_cast<double>(32 * spans), 0.8 * squares);
      distinct.insert(squares);
    }
    EXPECT_GT(distinct.size(), kRows / 2);
  }
}

}  // namespace
}  // namespace ferrule::cuda
