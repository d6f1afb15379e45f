#include "passes/editing.h"

#include <gtest/gtest.h>

namespace ferrule::passes {
namespace {

TEST(CompactInputs, DropsInputsThatMergingSlotsLeavesUnread) {
  const Expr body = select(load(0, DType::Bool, {}), load(1, DType::F32, {}), load(2, DType::F32, {}));
  Node node{Map{body}, {7, 8, 8}, {9}, {}};
  compact_inputs(node);
  EXPECT_EQ(node.inputs, std::vector<ValueId>{8});
  EXPECT_TRUE(node.as<Map>()->body == load(0, DType::F32, {}));
}

}  // namespace
}  // namespace ferrule::passes
