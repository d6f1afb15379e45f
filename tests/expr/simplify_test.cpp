#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "expr/shape.h"
#include "expr/traverse.h"
#include "ferrule/error.h"

namespace ferrule {
namespace {

using Point = std::vector<int64_t>;

/// An expression beside its meaning, which is computed without the simplifier.
struct Sample {
  Expr expr;
  std::function<int64_t(const Point& symbols, const Point& indices)> value;
};

Shape sample_extents() {
  return {symbol(0, {1, 9}), 4, 6, symbol(0, {1, 9}) * symbol(1, {1, 5}), symbol(1, {1, 5}) + 2};
}

Sample plain(const Expr& expr) {
  return {expr, [expr](const Point& s, const Point& i) { return evaluate(expr, s, i); }};
}

Sample random_sample(std::mt19937& random, int depth) {
  const Shape extents = sample_extents();
  const auto pick = [&](size_t count) { return static_cast<int>(random() % count); };
  const auto size = [&] { return plain(pick(3) == 0 ? extents[pick(extents.size())] : Expr(1 + pick(12))); };
  if (depth == 0) {
    if (pick(4) == 0) return pick(2) == 0 ? size() : plain(pick(9) - 4);
    return plain(indices_over(extents)[pick(extents.size())]);
  }
  const std::vector<Op> ops = {Op::Add,      Op::Add,      Op::Add,      Op::Sub,       Op::Mul,  Op::Mul,
                               Op::FloorDiv, Op::FloorDiv, Op::FloorMod, Op::FloorMod,  Op::Div,  Op::Rem,
                               Op::Min,      Op::Max,      Op::Less,     Op::LessEqual, Op::Equal};
  const Op op = ops[pick(ops.size())];
  const Sample a = random_sample(random, depth - 1);
  const Sample b = op >= Op::Mul && op <= Op::FloorMod ? size() : random_sample(random, pick(depth));
  return {cast(binary(op, a.expr, b.expr), DType::I64), [=](const Point& s, const Point& i) {
            return apply(op, DType::I64, {.i = a.value(s, i)}, {.i = b.value(s, i)}).i;
          }};
}

TEST(Simplify, KeepsTheValueAndBoundsOfRandomIndexExpressions) {
  std::mt19937 random(1);
  for (int round = 0; round < 6000; ++round) {
    const Sample sample = random_sample(random, 1 + round % 6);
    for (int point = 0; point < 12; ++point) {
      const Point symbols = {static_cast<int64_t>(1 + random() % 9), static_cast<int64_t>(1 + random() % 5)};
      Point indices = evaluate_shape(sample_extents(), symbols);
      for (int64_t& i : indices) i = point == 0 ? i - 1 : static_cast<int64_t>(random() % i);
      const int64_t expected = sample.value(symbols, indices);
      ASSERT_EQ(evaluate(sample.expr, symbols, indices), expected) << round << ": " << to_string(sample.expr);
      ASSERT_GE(expected, sample.expr.bounds().min) << to_string(sample.expr);
      ASSERT_LE(expected, sample.expr.bounds().max) << to_string(sample.expr);
    }
  }
}

TEST(Simplify, FlatteningAndUnflatteningCancel) {
  const Expr n = symbol(0);
  const Expr h = symbol(1, {3, 100});
  for (const Shape& shape :
       {Shape{2, 3, 4, 5}, Shape{n, 12, h, 64}, Shape{n, 1, h - 2, floor_div(h, 2) + 1}}) {
    const std::vector<Expr> indices = indices_over(shape);
    EXPECT_EQ(to_string(unflatten_offset(flatten_indices(indices, shape), shape)), to_string(indices));
    const Expr offset = index(0, product(shape));
    EXPECT_EQ(to_string(flatten_indices(unflatten_offset(offset, shape), shape)), "i0") << to_string(shape);
  }
}

TEST(Simplify, TakesAnIndexOverUnboundedSizesNotToWrap) {
  const Shape shape = {symbol(0), symbol(1), 768};
  const Expr offset = index(0, symbol(0) * symbol(1)) * 768 + index(1, 768);
  EXPECT_EQ(flatten_indices(unflatten_offset(offset, shape), shape), offset);
}

TEST(Simplify, SplitsAVectorLaneOffADivision) {
  const Expr vector = index(0, 100);
  EXPECT_EQ(floor_div(vector * 8 + 3, 64), floor_div(vector, 8));
  EXPECT_EQ(floor_mod(vector * 8 + 3, 64), floor_mod(vector, 8) * 8 + 3);
}

TEST(Simplify, ClampsAnOpenEndedSlice) {
  const Expr n = symbol(0);
  EXPECT_EQ(minimum(Bounds{}.max, n), n);
  EXPECT_EQ(maximum(Bounds{}.min, n - 5), n - 5);
}

TEST(Simplify, LetsDataWrap) {
  const Expr x = load(0, DType::I64, {});
  EXPECT_NE(floor_div(x * 2, 2), x);
  const Expr hashed = index(0, 100) * (int64_t{1} << 59);
  EXPECT_FALSE(less_equal(0, hashed).is_true());
  EXPECT_NE(floor_div(hashed, int64_t{1} << 59), index(0, 100));
  EXPECT_FALSE(less(x, x + 1).is_true());
  EXPECT_NE(cast(cast(x, DType::I32), DType::I64), x);
}

TEST(Simplify, KeepsFloatOperationsThatCanGiveNan) {
  const Expr x = load(0, DType::F32, {});
  EXPECT_EQ((x * 0).op(), Op::Mul);
  EXPECT_EQ(equal(x, x).op(), Op::Equal);
}

TEST(Simplify, RefusesMixedTypes) { EXPECT_THROW(load(0, DType::F32, {}) + load(1, DType::I32, {}), Error); }

TEST(Traverse, SubstitutesAllIndicesAtOnce) {
  const std::vector<Expr> i = indices_over({4, 4});
  EXPECT_EQ(substitute_indices(i[0] + i[1] * 5, std::vector{i[1], Expr(0)}), i[1]);
  EXPECT_EQ(substitute_indices(i[0] - i[1], std::vector{i[1], i[0]}), i[1] - i[0]);
}

TEST(Shape, FindsStrides) {
  const Shape shape = {symbol(0), 3, 5};
  const auto affine = as_affine(flatten_indices(indices_over(shape), shape, {0, 2, 1}) + 7, 3);
  ASSERT_TRUE(affine);
  EXPECT_EQ(affine->offset, Expr(7));
  EXPECT_EQ(affine->strides, (Shape{15, 1, 3}));
  EXPECT_FALSE(as_affine(floor_div(index(0, 9), 2), 1));
}

}  // namespace
}  // namespace ferrule
