// Convolutions and matrix products at sizes that cross the edges of panels and blocks.
#include <gtest/gtest.h>

#include "cpu/harness.h"

namespace ferrule::testing {
namespace {

/// Adds a bias along `axis` and a ReLU, so that the epilogue has work.
void add_bias_and_relu(TestModel& test, ValueId x, const Dims& dims, int axis, DType dtype = DType::F32) {
  const std::vector<Expr> indices = indices_over(to_shape(dims));
  const Expr sum = load(0, dtype, indices) + load(1, dtype, {indices[axis]});
  test.node(Map{maximum(sum, like(sum, 0))}, {x, test.weights({dims[axis]}, dtype)}, dims, dtype);
}

struct ConvCase {
  Dims input;
  Dims filters;
  int stride = 1;
  int dilation = 1;
  int before = 0;
  int after = 0;
  bool constant_filters = true;
  DType dtype = DType::F32;
};

void expect_right_conv(const ConvCase& sizes, const std::string& tactic, double tolerance = 2e-6) {
  TestModel test;
  Conv conv{.groups = sizes.filters[1] == 0 ? 1 : sizes.input[1] / sizes.filters[1]};
  Dims output{sizes.input[0], sizes.filters[0]};
  for (size_t axis = 2; axis < sizes.input.size(); ++axis) {
    conv.strides.push_back(sizes.stride);
    conv.dilations.push_back(sizes.dilation);
    conv.pads_before.emplace_back(sizes.before);
    const int64_t reach = (sizes.filters[axis] - 1) * sizes.dilation;
    output.push_back((sizes.input[axis] + sizes.before + sizes.after - reach - 1) / sizes.stride + 1);
  }
  // The layout pass is free to make an inner value channels-last.
  const Expr value = load(0, sizes.dtype, indices_over(to_shape(sizes.input)));
  const ValueId x =
      test.node(Map{unary(Op::Abs, value)}, {test.input(sizes.input, sizes.dtype)}, sizes.input, sizes.dtype);
  const ValueId filters = sizes.constant_filters ? test.weights(sizes.filters, sizes.dtype)
                                                 : test.input(sizes.filters, sizes.dtype);
  add_bias_and_relu(test, test.node(conv, {x, filters}, output, sizes.dtype), output, 1, sizes.dtype);
  test.expect_right(tactic, tolerance);
}

TEST(CpuConv, DepthBlocksThatEndWithinATap) {
  expect_right_conv({{2, 67, 9, 10}, {19, 67, 3, 3}, 1, 1, 1, 1}, "packed weights");
}
TEST(CpuConv, MoreFiltersThanABlock) { expect_right_conv({{1, 9, 5, 3}, {531, 9, 1, 1}}, "packed weights"); }
TEST(CpuConv, FewChannelsAndALargeWindow) {
  expect_right_conv({{1, 5, 30, 27}, {17, 5, 8, 7}, 2, 1, 3, 2}, "convolution");
}
TEST(CpuConv, GroupsWithDilation) {
  expect_right_conv({{2, 27, 11, 7}, {15, 9, 2, 3}, 1, 2, 0, 3}, "convolution");
}
TEST(CpuConv, OneAndThreeSpatialAxes) {
  expect_right_conv({{3, 10, 101}, {6, 10, 5}, 3, 1, 7, 0}, "convolution");
  expect_right_conv({{1, 8, 5, 6, 7}, {9, 8, 3, 2, 3}, 1, 1, 1, 1}, "convolution");
}
TEST(CpuConv, FiltersThatAreAnInput) {
  expect_right_conv({{1, 40, 6, 6}, {21, 40, 3, 3}, 1, 1, 1, 1, false}, "convolution");
}
TEST(CpuConv, Depthwise) {
  expect_right_conv({{2, 107, 12, 9}, {107, 1, 3, 3}, 2, 1, 1, 1}, "depthwise");
  expect_right_conv({{1, 1100, 4, 3}, {1100, 1, 2, 3}, 1, 2, 2, 3, false}, "depthwise");
}
TEST(CpuConv, OtherTypes) {
  expect_right_conv({{1, 16, 7, 7}, {20, 16, 3, 3}, 1, 1, 1, 1, true, DType::F16}, "packed weights", 2e-3);
  expect_right_conv({{1, 6, 7, 7}, {5, 6, 3, 3}, 1, 1, 1, 1, true, DType::F64}, "reduction", 1e-14);
  expect_right_conv({{1, 20, 7, 7}, {5, 20, 3, 3}, 2, 1, 1, 1, true, DType::I32}, "packed weights");
  expect_right_conv({{1, 20, 7, 7}, {5, 20, 3, 3}, 2, 1, 1, 1, true, DType::I64}, "reduction");
}

ValueId swap_last_axes(TestModel& test, ValueId x, const Dims& result) {
  std::vector<Expr> indices = indices_over(to_shape(result));
  std::swap(indices.rbegin()[0], indices.rbegin()[1]);
  return test.node(Map{load(0, DType::F32, indices)}, {x}, result);
}

TEST(CpuMatMul, EveryHeightOfAStrip) {
  for (int64_t rows = 1; rows <= 14; ++rows) {
    TestModel test;
    const ValueId a = test.input({rows, 23});
    test.node(MatMul{}, {a, test.weights({23, 37})}, {rows, 37});
    test.expect_right("packed weights");
  }
}

TEST(CpuMatMul, SeveralBlocksInEachDirection) {
  for (const Dims& size : {Dims{2, 151, 530, 20}, Dims{1, 7, 19, 1100}}) {
    TestModel test;
    const Dims result{size[0], size[1], size[3]};
    const ValueId a = test.input({size[0], size[1], size[2]});
    add_bias_and_relu(test, test.node(MatMul{}, {a, test.weights({1, size[2], size[3]})}, result), result, 2);
    test.expect_right("packed weights");
  }
}

TEST(CpuMatMul, TransposedAndBroadcastInputs) {
  TestModel test;
  const ValueId a = swap_last_axes(test, test.input({1, 3, 2, 270, 13}), {1, 3, 2, 13, 270});
  const ValueId b = swap_last_axes(test, test.input({2, 3, 1, 35, 270}), {2, 3, 1, 270, 35});
  test.node(MatMul{}, {a, b}, {2, 3, 2, 13, 35});
  test.expect_right("matrix product");
}

TEST(CpuMatMul, Int32Wraps) {
  TestModel test;
  const ValueId a = test.input({9, 300}, DType::I32);
  const ValueId b = test.input({300, 21}, DType::I32);
  // Among these are the bits of signalling NaNs, which must pass unchanged.
  for (int i = 0; i < 900; ++i) test.inputs[i % 2].set(i, {.i = 0x7F800001 + i * 977});
  test.node(MatMul{}, {a, b}, {9, 21}, DType::I32);
  test.expect_right("matrix product");
}

TEST(CpuMatMul, NoDepthGivesZeros) {
  TestModel test;
  const ValueId a = test.input({5, 0});
  add_bias_and_relu(test, test.node(MatMul{}, {a, test.input({0, 7})}, {5, 7}), {5, 7}, 1);
  test.expect_right("");
}

}  // namespace
}  // namespace ferrule::testing
