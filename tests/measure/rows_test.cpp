#include "measure/rows.h"

#include <gtest/gtest.h>

#include "helpers/difference.h"
#include "helpers/random_graph.h"
#include "reference/interpreter.h"

namespace ferrule::measure {
namespace {

TEST(Rows, ACutModelGivesExactlyThoseRowsOfRandomGraphs) {
  int models_cut = 0;
  for (const uint64_t seed : testing::random_seeds(400)) {
    testing::RandomGraph random = testing::random_graph(seed, {.control_flow = false});
    Model& model = random.model;
    model.graph.outputs = {model.graph.outputs.back()};
    model.output_names = {"output"};
    const int64_t count = output_rows(model).value_or(0);
    if (count < 2) continue;
    ++models_cut;
    const Tensor whole = reference::run(model, random.input_sets[0])[0];
    for (const Rows rows : {Rows{0, 1}, Rows{count - 1, count}, Rows{count / 2, count}}) {
      const Model cut = keep_rows(model, rows);
      verify(cut);
      ASSERT_EQ(
          testing::first_difference({rows_of(whole, rows)}, reference::run(cut, random.input_sets[0]), 1e-6),
          "")
          << "seed " << seed << ", rows from " << rows.begin << "\n"
          << to_string(cut);
    }
  }
  EXPECT_GT(models_cut, 30);
}

TEST(Rows, OnlyTheRowsThatAreReadAreComputed) {
  Model model;
  Graph& graph = model.graph;
  const Value matrix{"", DType::F32, {64, 8}};
  graph.inputs = {graph.add_value(matrix), graph.add_value({"", DType::F32, {8, 8}})};
  const ValueId product = graph.add_node(MatMul{}, graph.inputs, matrix);
  const Expr mirrored = load(0, DType::F32, {63 - index(0, 64), index(1, 8)});
  graph.outputs = {graph.add_node(Map{mirrored}, {product}, matrix)};
  EXPECT_EQ(to_string(keep_rows(model, {3, 5}).graph.values[product].shape), "2x8");
}

}  // namespace
}  // namespace ferrule::measure
