#include <cstdlib>

#include "gpu/super_kernel_test.h"
#include "helpers/window_cases.h"
#include "reference/interpreter.h"
#include "support/parallel.h"

namespace ferrule::testing {
namespace {

using WindowTest = TargetTest;
INSTANTIATE_TEST_SUITE_P(Gpu, WindowTest, ::testing::Values(0, 86), name_of_target);

TEST_P(WindowTest, EveryKernelWithAWindowBesideItsProductIsRight) {
  const std::vector<WindowCase> cases = window_cases();
  parallel_for(std::ssize(cases), [&](int64_t number) {
    const WindowCase& test = cases[number];
    const Program program = test.lowered();
    const std::vector<Tensor> expected = reference::run(test.model, test.inputs);
    // The whole chip would take tiny patches. A small one takes larger ones, several for each block.
    cuda::Target chip = target;
    chip.multiprocessors = 1;
    const size_t limit = std::getenv("FERRULE_TEST_EVERY_TACTIC") != nullptr ? 4 : 1;
    EXPECT_GT(expect_groups_right({program, test.inputs, expected, test.tolerance, test.name, limit},
                                  SuperForm::BackToBack, chip, device.ordinal),
              0)
        << test.name;
  });
}

}  // namespace
}  // namespace ferrule::testing
