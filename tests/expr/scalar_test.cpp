#include <gtest/gtest.h>

#include <cmath>

#include "expr/tensor.h"
#include "ferrule/error.h"

namespace ferrule {
namespace {

TEST(Half, RoundsEveryMidpointToEven) {
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = from_half(bits);
    const float middle = (low + from_half(bits + 1)) / 2;
    ASSERT_EQ(to_half(low), bits);
    ASSERT_EQ(to_half(middle), bits + bits % 2);
    ASSERT_EQ(to_half(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(to_half(-std::nextafter(middle, 1e9F)), 0x8000 + bits + 1);
  }
  EXPECT_EQ(from_half(to_half(65519)), 65504);
  EXPECT_TRUE(std::isinf(from_half(to_half(65520))));
  EXPECT_TRUE(std::isnan(from_half(to_half(NAN))));
}

TEST(Scalar, DividesWithoutTrapping) {
  const Scalar lowest = lowest_value(DType::I64);
  EXPECT_EQ(apply(Op::Div, DType::I64, lowest, {.i = -1}).i, lowest.i);
  EXPECT_EQ(apply(Op::Div, DType::I32, {.i = 7}, {.i = 0}).i, 0);
  EXPECT_EQ(apply(Op::Div, DType::I32, {.i = -7}, {.i = 2}).i, -3);
  EXPECT_EQ(apply(Op::FloorDiv, DType::I32, {.i = -7}, {.i = 2}).i, -4);
  EXPECT_EQ(apply(Op::FloorMod, DType::I32, {.i = 7}, {.i = -2}).i, -1);
}

TEST(Scalar, SaturatesFloatsAndWrapsIntegers) {
  EXPECT_EQ(cast_scalar({.f = 1e30}, DType::F32, DType::I8).i, 127);
  EXPECT_EQ(cast_scalar({.f = -3}, DType::F32, DType::U64).i, 0);
  EXPECT_EQ(cast_scalar({.f = NAN}, DType::F32, DType::I32).i, 0);
  EXPECT_EQ(cast_scalar({.i = 200}, DType::I32, DType::I8).i, -56);
  EXPECT_EQ(apply(Op::Less, DType::U64, {.i = 1}, {.i = -1}).i, 1);
}

TEST(Tensor, GathersATransposedAndFlippedWindow) {
  const Tensor source = Tensor::from<int32_t>(DType::I32, {2, 3}, {0, 1, 2, 3, 4, 5});
  const Tensor window = source.gathered({2, 1, 2}, {-1, 9, 3}, 2);
  EXPECT_EQ(std::vector(window.values<int32_t>().begin(), window.values<int32_t>().end()),
            (std::vector{2, 5, 1, 4}));
}

TEST(Tensor, RefusesImpossibleSizes) {
  EXPECT_THROW(Tensor(DType::F32, {1 << 20, 1 << 20, 1 << 10}), Error);
  EXPECT_THROW(Tensor(DType::F32, {int64_t{1} << 40, int64_t{1} << 40}), Error);
  EXPECT_THROW(Tensor(DType::F32, {2}, Bytes::own("short")), Error);
}

}  // namespace
}  // namespace ferrule
