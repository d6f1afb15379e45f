#include "ferrule/engine.h"

#include <gmock/gmock.h>

#include <span>

#include "helpers/error_of.h"

namespace ferrule {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The fixture holds y = Relu(x * [[1, 2], [3, -4]]) for any number of rows, with a plan for sm_90.
// Engines of every released format must keep opening, so a fixture is never written again.
Engine open_fixture(const DeviceOptions& where) {
  return Engine::load(FERRULE_FIXTURES "/format_1.engine", where);
}

TEST(Api, AnEngineOfFormatOneRunsOnTheCpuWithANotice) {
  std::vector<std::string> notices;
  const Engine engine =
      open_fixture({.device = "cpu", .on_notice = [&](const std::string& text) { notices.push_back(text); }});
  EXPECT_THAT(notices, ElementsAre(HasSubstr("is for sm_90")));
  EXPECT_EQ(engine.device(), "cpu");
  EXPECT_THAT(engine.inputs(), ElementsAre(::testing::FieldsAre("x", DType::F32, ElementsAre(-1, 2))));
  EXPECT_THAT(engine.output_names(), ElementsAre("y"));

  const std::vector<float> x = {1, 1, 2, -1};
  const Array y = Context(engine).run({{"x", {DType::F32, {2, 2}, x.data()}}}).at(0);
  EXPECT_THAT(y.shape, ElementsAre(2, 2));
  EXPECT_THAT(std::span(static_cast<const float*>(y.data.get()), 4), ElementsAre(4, 0, 0, 8));
}

TEST(Api, BadArraysAreErrors) {
  Context context(open_fixture({.device = "cpu"}));
  const float value = 0;
  const auto failure_with = [&](const ArrayView& x) { return error_of([&] { context.run({{"x", x}}); }); };
  EXPECT_EQ(failure_with({DType::F32, {1, 2}, nullptr}), "input 'x' has no data");
  EXPECT_THAT(failure_with({DType::F32, {-1, 2}, &value}), HasSubstr("-1x2"));
  EXPECT_THAT(failure_with({DType::F32, {int64_t{1} << 61, 2}, &value}), HasSubstr("too"));
  EXPECT_THAT(error_of([] { Engine::build_from_bytes(""); }), HasSubstr("empty"));
}

}  // namespace
}  // namespace ferrule
