#include <cmath>

#include "gpu/super_kernel_test.h"
#include "helpers/fused_cases.h"
#include "reference/interpreter.h"
#include "support/parallel.h"

namespace ferrule::testing {
namespace {

class SelfAttentionTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && device.architecture != 90) GTEST_SKIP() << "it needs Hopper";
  }

  void expect_right(const std::vector<FusedCase>& cases) const {
    parallel_for(std::ssize(cases), [&](int64_t number) {
      const FusedCase& test = cases[number];
      const Program program = lower_for_gpu(test);
      const std::vector<Tensor> expected = reference::run(test.model, test.inputs);
      // On so small a chip, each block takes several items in turn.
      EXPECT_GT(expect_groups_right({program, test.inputs, expected, test.tolerance, test.name},
                                    SuperForm::BackToBack, {90, 2}, device.ordinal),
                0)
          << test.name;
    });
  }
};

TEST_F(SelfAttentionTest, EveryTacticIsRight) { expect_right(self_attention_cases()); }

TEST_F(SelfAttentionTest, NanStaysInItsSequence) {
  std::vector<FusedCase> cases = self_attention_cases();
  // That one takes a row of NaN weights for a masked one.
  std::erase_if(cases, [](const FusedCase& test) { return test.name == "long_fully_masked"; });
  for (FusedCase& test : cases) {
    Tensor& tokens = test.inputs.at(0);
    tokens.set(tokens.size() / tokens.dims()[0], {.f = NAN});
  }
  expect_right(cases);
}

}  // namespace
}  // namespace ferrule::testing
