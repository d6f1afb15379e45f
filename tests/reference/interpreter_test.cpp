// The reference against values that are worked out on paper.
#include "reference/interpreter.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/error.h"

namespace ferrule::reference {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor floats(Dims dims, const std::vector<float>& values) {
  return Tensor::from(DType::F32, std::move(dims), values);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor.as_double(i));
  return values;
}

std::vector<double> folded(const Operation& operation, const std::vector<Tensor>& inputs, const Dims& dims,
                           DType dtype = DType::F32) {
  Graph graph;
  std::vector<ValueId> ids;
  for (const Tensor& input : inputs) ids.push_back(graph.add_constant(input));
  graph.add_node(operation, ids, {"", dtype, to_shape(dims)});
  EXPECT_TRUE(is_foldable(graph, graph.nodes[0]));
  return values_of(fold(graph, graph.nodes[0]));
}

Expr element(std::vector<Expr> indices, const Expr& guard = boolean(true)) {
  return load(0, DType::F32, std::move(indices), guard);
}

TEST(Reference, MovesElementsWhetherOrNotTheWayIsAffine) {
  const Tensor x = floats({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_THAT(folded(Map{element({1 - index(1, 2), index(0, 3)})}, {x}, {3, 2}),
              ElementsAre(3, 0, 4, 1, 5, 2));
  EXPECT_THAT(folded(Map{element({1, floor_mod(index(0, 4) * 2, 3)})}, {x}, {4}), ElementsAre(3, 5, 4, 3));
}

TEST(Reference, AStoreRoundsToItsType) {
  const Tensor x = floats({2}, {2049, 70000});
  const Expr value = element({index(0, 2)});
  EXPECT_THAT(folded(Map{value}, {x}, {2}, DType::F16), ElementsAre(2048, INFINITY));
  EXPECT_THAT(folded(Map{cast(value, DType::F16)}, {x}, {2}), ElementsAre(2048, INFINITY));
}

TEST(Reference, OnlyAGuardedLoadMayLeaveItsTensor) {
  const Tensor x = floats({2}, {7, 8});
  const Expr i = index(0, 3) - 1;
  EXPECT_THAT(folded(Map{element({i}, in_range(i, 2))}, {x}, {3}), ElementsAre(0, 7, 8));
  EXPECT_THAT([&] { folded(Map{element({i})}, {x}, {3}); },
              ThrowsMessage<Error>(HasSubstr("reads index -1")));
}

TEST(Reference, SumsLoseNothingToTheirOrder) {
  const Tensor x = floats({3}, {1e8, 1, -1e8});
  EXPECT_THAT(folded(Reduce{Combine::Sum, {3}, element({index(0, 3)})}, {x}, {}), ElementsAre(1));
  EXPECT_THAT(folded(MatMul{}, {x.reshaped({1, 3}), floats({3, 1}, {1, 1, 1})}, {1, 1}), ElementsAre(1));
  EXPECT_THAT(folded(Prefix{}, {x}, {3}), ElementsAre(1e8, 1e8, 1));
}

TEST(Reference, ReducesAcrossBatchesAndThreads) {
  const Expr term = index(0, 3) + index(1, 100'001);
  EXPECT_THAT(folded(Reduce{Combine::Max, {100'001}, term}, {}, {3}, DType::I64),
              ElementsAre(100'000, 100'001, 100'002));
}

TEST(Reference, ConvolvesGroupsWithStrideDilationAndPadding) {
  const Tensor x = floats({1, 2, 4}, {1, 2, 3, 4, 10, 20, 30, 40});
  const Tensor w = floats({2, 1, 2}, {1, 100, 2, 1});
  EXPECT_THAT(folded(Conv{{2}, {2}, {1}, 2}, {x, w}, {1, 2, 3}), ElementsAre(200, 402, 4, 20, 80, 80));
}

TEST(Reference, MatMulBroadcastsEitherBatch) {
  const Tensor a = floats({2, 1, 1, 2}, {1, 2, 3, 4});
  const Tensor b = floats({1, 2, 2, 1}, {1, 10, 100, 1000});
  EXPECT_THAT(folded(MatMul{}, {a, b}, {2, 2, 1, 1}), ElementsAre(21, 2100, 43, 4300));
}

TEST(Reference, SortsStablyWithNanLargest) {
  const Tensor x = floats({5}, {2, NAN, -1, 2, INFINITY});
  EXPECT_THAT(folded(Sort{false}, {x}, {5}, DType::I64), ElementsAre(2, 0, 3, 4, 1));
  EXPECT_THAT(folded(Sort{true}, {x}, {5}, DType::I64), ElementsAre(1, 4, 0, 3, 2));
}

TEST(Reference, ScatterCombinesWhereItsGuardHolds) {
  const Expr i = index(0, 5);
  const Scatter scatter{{5}, {floor_mod(i, 2)}, cast(i, DType::F32), less(i, 4), Combine::Sum};
  EXPECT_THAT(folded(scatter, {floats({3}, {10, 20, 30})}, {3}), ElementsAre(12, 24, 30));
}

/// y = x[n] doubled n times by a loop that also stacks each value before doubling it. n must be under 4.
Model doubling_model() {
  const Expr n = symbol(0);
  Graph body;
  body.inputs = {body.add_value({"", DType::F32, {n}})};
  body.outputs = {body.add_node(Map{element({index(0, n)}) * 2}, {0}, {"doubled", DType::F32, {n}}), 0};

  Model model{.output_names = {"y", "all"}, .symbols = {{"n"}, {"trip"}}, .origins = {{"limit", "Loop"}}};
  Graph& graph = model.graph;
  graph.inputs = {graph.add_value({"x", DType::F32, {n}})};
  graph.outputs = {graph.add_value({"y", DType::F32, {n}}), graph.add_value({"", DType::F32, {n, n}})};
  graph.nodes.push_back({Require{less(n, 4), "{} is too many", {n}}, {}, {}, {0}});
  const Loop loop{.body = std::make_shared<Graph>(body), .carried = 1, .trips = n, .iteration = 1};
  graph.nodes.push_back({loop, graph.inputs, graph.outputs, {0}});
  return model;
}

TEST(Reference, RunsLoopsAndShowsNamedValues) {
  std::vector<std::string> seen;
  const auto observer = [&](const Node&, const Value& value, const Tensor&) { seen.push_back(value.name); };
  const std::vector<Tensor> outputs = run(doubling_model(), {floats({2}, {1, 3})}, observer);
  EXPECT_THAT(values_of(outputs[0]), ElementsAre(4, 12));
  EXPECT_THAT(values_of(outputs[1]), ElementsAre(1, 3, 2, 6));
  EXPECT_THAT(seen, ElementsAre("doubled", "doubled", "y"));
  EXPECT_THAT(run(doubling_model(), {Tensor(DType::F32, {0})})[1].dims(), ElementsAre(0, 0));
}

TEST(Reference, RefusesInputsThatDoNotFit) {
  EXPECT_THAT(
      [] {
        run(doubling_model(), {floats({4}, {1, 2, 3, 4})});
      },
      ThrowsMessage<Error>("node 'limit' (Loop): 4 is too many"));
  EXPECT_THAT([] { run(doubling_model(), {floats({1, 1}, {1})}); }, ThrowsMessage<Error>(HasSubstr("'x'")));
}

TEST(Reference, ANodeWithASymbolIsNotFoldable) {
  Graph graph;
  graph.add_node(Reduce{Combine::Sum, {symbol(0)}, 1}, {}, {"", DType::I64, {}});
  EXPECT_FALSE(is_foldable(graph, graph.nodes[0]));
}

}  // namespace
}  // namespace ferrule::reference
