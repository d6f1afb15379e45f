#include "measure/compare.h"

#include <gmock/gmock.h>

#include <limits>

namespace ferrule::measure {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Difference between(const std::vector<double>& got, const std::vector<double>& want,
                   const Tolerance& tolerance = {0.05}) {
  return compare(Tensor::from(DType::F64, {std::ssize(got)}, got),
                 Tensor::from(DType::F64, {std::ssize(want)}, want), tolerance);
}

TEST(Compare, MeasuresTheRelativeError) {
  EXPECT_DOUBLE_EQ(between({3, 4.5}, {3, 4}).relative_error, 0.1);
  EXPECT_NEAR(between({3e300, 4.5e300}, {3e300, 4e300}).relative_error, 0.1, 1e-12);
  EXPECT_EQ(between({3, 4.5}, {3, 4}).text,
            "drift: the relative error is 1.0e-01, over 5.0e-02; [1] is 4.5, but should be 4");
  EXPECT_EQ(between({3, 4.1}, {3, 4}).fault, Fault::None);
  EXPECT_EQ(between({1}, {0}).fault, Fault::Drift);
  EXPECT_EQ(between({}, {}).fault, Fault::None);
  EXPECT_EQ(between({1, 1}, {1}).fault, Fault::Shape);
}

TEST(Compare, TellsOverflowFromNaN) {
  EXPECT_EQ(between({kNaN, -kInf, 1}, {kNaN, -kInf, 1}).fault, Fault::None);
  EXPECT_EQ(between({kNaN, kInf}, {1, 1}).fault, Fault::Overflow);
  EXPECT_EQ(between({kInf}, {-kInf}).fault, Fault::Overflow);
  EXPECT_EQ(between({kNaN}, {kInf}).fault, Fault::NaN);
  EXPECT_EQ(between({1}, {kNaN}).fault, Fault::Drift);
}

TEST(Compare, ALimitForEachElementSeesSmallValuesBesideLargeOnes) {
  EXPECT_EQ(between({1e9, 2}, {1e9, 1}).fault, Fault::None);
  EXPECT_EQ(between({1e9, 2}, {1e9, 1}, {0.05, {{1e-3, 1e-3}}}).fault, Fault::Drift);
}

TEST(Compare, IntegersMustBeEqualBeyondTheDigitsOfADouble) {
  const auto one = [](int64_t value) { return Tensor::from(DType::I64, {}, std::vector{value}); };
  EXPECT_EQ(compare(one((int64_t{1} << 60) + 1), one(int64_t{1} << 60), {1}).fault, Fault::Mismatch);
}

}  // namespace
}  // namespace ferrule::measure
