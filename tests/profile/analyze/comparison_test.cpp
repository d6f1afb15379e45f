#include "profile/analyze/comparison.h"

#include <gmock/gmock.h>

#include <random>

#include "helpers/error_of.h"
#include "helpers/made_profiles.h"

namespace ferrule::profile {
namespace {

using testing::HasSubstr;

Comparison compared(const Profile& a, const Profile& b) {
  return compare("a", make_report(a), "b", make_report(b));
}

Comparison compared_rows(const std::vector<Total>& a, const std::vector<Total>& b) {
  return compared(made_of_rows(a), made_of_rows(b));
}

TEST(Comparison, IsPerInferenceOnlyIfBothShowTheirIterations) {
  const Comparison both = compared_rows({made_row("k", 100, 4000)}, {made_row("k", 5000, 1000)});
  EXPECT_EQ(both.basis, Basis::PerInference);
  EXPECT_EQ(both.a.ns, 4000);
  EXPECT_EQ(both.gain_percent, 75);
  EXPECT_THAT(both.story.at(0),
              HasSubstr("B is 4.0 times as fast: A takes 4.00 us against 1.00 us an inference"));

  const Comparison one = compared_rows({made_row("k", 100, 4000)}, {made_row("k", 1, 8000)});
  EXPECT_EQ(one.basis, Basis::Total);
  EXPECT_EQ(one.a.ns, 400'000);
  EXPECT_THAT(one.story.at(0), testing::StartsWith("Totals only"));
  EXPECT_THAT(one.story.at(1), HasSubstr("--iterations"));
}

TEST(Comparison, EquallyLongRunsHaveEqualIterations) {
  const Total layers = made_row("layer", 1200, 1000);
  const Comparison fused = compared_rows({layers, made_row("embed", 100, 600)}, {layers});
  EXPECT_EQ(fused.a.ns, 12'600);
  EXPECT_EQ(fused.b.ns, 12'000);
  const Comparison stray = compared_rows({layers, made_row("stray", 7, 60'000)}, {layers});
  EXPECT_EQ(stray.basis, Basis::PerInference);
  EXPECT_EQ(stray.a.divisor, stray.b.divisor);
}

TEST(Comparison, CountsOverlapOnce) {
  Profile early = made_timeline();
  add_made_event(early, "first", 0, 4000);
  add_made_event(early, "second", 1000, 7000);
  const Comparison result =
      compared(made_of_rows({made_row("first", 1, 4000), made_row("second", 1, 6000)}), early);
  EXPECT_EQ(result.b.ns, 8000);
  EXPECT_EQ(result.gain_percent, 20);
  EXPECT_EQ(result.rows.at(0).b_ns, 4000);
  EXPECT_THAT(result.story.at(4), HasSubstr("overlap"));
  EXPECT_THAT(result.notices.at(0),
              testing::AllOf(HasSubstr("A has no timeline"), HasSubstr("10.00 us against 11.00 us")));
  EXPECT_THAT(compared(early, early).notices, testing::Not(testing::Contains(HasSubstr("no timeline"))));
}

TEST(Comparison, SaysWhereOnlyNamesSpeakAgainstTensorCores) {
  const std::vector<std::string> story =
      compared_rows({made_row("dispatch_3_matmul", 100, 9000)}, {made_row("sgemm", 100, 1000)}).story;
  EXPECT_THAT(story.at(3), HasSubstr("confirm that with `ferrule counters`"));
  EXPECT_THAT(story.at(4), testing::EndsWith("run off the tensor cores."));
}

TEST(Comparison, NeedsTimes) {
  EXPECT_THAT(error_of([] { compared_rows({made_row("k", 1, 1)}, {}); }),
              HasSubstr("'b' holds no kernel times"));
}

TEST(Comparison, MatchesFusedStepsByTheirNodes) {
  Profile a = made_of_rows({made_row("x", 1, 500), made_row("y", 1, 200), made_row("z", 1, 100)});
  a.steps = {{.name = "x", .onnx_nodes = {"Conv_0"}},
             {.name = "y", .onnx_nodes = {"Relu_1"}},
             {.name = "z", .onnx_nodes = {"Pool_2"}}};
  Profile b = made_of_rows({made_row("Conv_0 + Relu_1", 1, 400), made_row("Pool_2", 1, 100),
                            made_row("Reformatting CopyNode to Conv_0 + Relu_1", 1, 50)});
  b.kernels_are_layers = true;
  const std::vector<ComparisonRow> rows = compared(a, b).rows;
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].matched_by, Match::OnnxNode);
  EXPECT_EQ(rows[0].a_ns, 700);
  EXPECT_EQ(rows[0].b_ns, 400);
  EXPECT_EQ(rows[1].change, Change::Appeared);
  EXPECT_EQ(rows[2].change, Change::Same);
}

TEST(Comparison, SuperKernelsThatShareANodeKeepARowEach) {
  Profile a = made_of_rows({made_row("sort", 1, 100), made_row("gate", 1, 200), made_row("up", 1, 900)});
  a.steps = {{.name = "gate", .onnx_nodes = {"gate"}},
             {.name = "sort", .onnx_nodes = {"top"}},
             {.name = "up", .onnx_nodes = {"top", "up"}}};
  Profile b = made_of_rows({made_row("sk1", 1, 250), made_row("sk2", 1, 700)});
  b.steps = {{.name = "sk1", .onnx_nodes = {"gate", "top"}, .kind = "super kernel"},
             {.name = "sk2", .onnx_nodes = {"top", "up"}, .kind = "super kernel"}};
  const std::vector<ComparisonRow> rows = compared(a, b).rows;
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(std::tuple(rows[0].name, rows[0].a_ns, rows[0].b_ns), std::tuple("sk2", 900, 700));
  EXPECT_EQ(std::tuple(rows[1].name, rows[1].a_ns, rows[1].b_ns), std::tuple("sk1", 300, 250));
}

TEST(Comparison, MatchesByNameThenByWork) {
  const std::vector<ComparisonRow> rows =
      compared_rows(
          {made_row("sgemm", 1, 900), made_row("void f<(int)4>(T1)", 1, 300), made_row("old", 1, 20)},
          {made_row("my_conv", 1, 100), made_row("void f<4>(int)", 1, 500), made_row("new", 1, 10)})
          .rows;
  ASSERT_EQ(rows.size(), 4);
  EXPECT_EQ(std::pair(rows[0].matched_by, rows[0].change), std::pair(Match::Work, Change::Faster));
  EXPECT_EQ(std::pair(rows[1].matched_by, rows[1].change), std::pair(Match::Name, Change::Slower));
  EXPECT_EQ(rows[2].change, Change::Vanished);
  EXPECT_EQ(rows[3].change, Change::Appeared);
}

TEST(Comparison, NamesWhatASuperKernelReplaced) {
  const Comparison result = compared_rows({made_row("Gate", 0, 0), made_row("Route", 1, 5000),
                                           made_row("MatMul", 1, 6000), made_row("Keep", 1, 900)},
                                          {made_row("SuperKernel", 1, 8000), made_row("Keep", 1, 900)});
  EXPECT_EQ(result.story.at(2),
            "In B, SuperKernel replaced MatMul, Route and Gate: 11.00 us became 8.00 us.");
}

TEST(Comparison, NamesASecondCauseOnlyIfItIsLarge) {
  const auto cause = [](double extra_ns) {
    return compared_rows({made_row("k", 1, 7000), made_row("extra", 1, extra_ns)}, {made_row("k", 1, 1000)})
        .story.at(2);
  };
  EXPECT_EQ(cause(3000), "B saves 6.00 us on k: 7.00 us against 1.00 us. Only A runs extra: 3.00 us.");
  EXPECT_EQ(cause(1000), "B saves 6.00 us on k: 7.00 us against 1.00 us.");
}

TEST(Comparison, TellsADifferenceFromNoise) {
  const auto noise_of = [](double b_ns, std::optional<double> deviation) {
    return compared_rows({made_row("k", 100, 1000, deviation)}, {made_row("k", 100, b_ns, deviation)}).noise;
  };
  EXPECT_EQ(noise_of(1050, 20), Noise::Exceeded);
  EXPECT_EQ(noise_of(1050, 200), Noise::Within);
  EXPECT_EQ(noise_of(1005, 0), Noise::Within);
  EXPECT_EQ(noise_of(1050, std::nullopt), Noise::Unknown);

  const auto runs = [](double ns) {
    return Profile{.iteration_ns = {ns - 100, ns + 100, ns, ns - 50, ns + 50}};
  };
  EXPECT_EQ(compared(runs(1000), runs(1100)).noise, Noise::Within);
  EXPECT_EQ(compared(runs(1000), runs(1300)).noise, Noise::Exceeded);
  EXPECT_EQ(compared(runs(1000), runs(1300)).b.ns, 1300);
}

Profile random_rows(std::mt19937& random) {
  const std::vector<std::string> names = {"gemm", "conv", "relu",  "add",   "copy",
                                          "f",    "g",    "a + b", "b + c", "a"};
  Profile profile = {.kernels_are_layers = random() % 2 == 0};
  const int64_t iterations = 1 + random() % 40;
  for (int i = 1 + random() % 8; i > 0; --i) {
    profile.totals.push_back(made_row(names[random() % names.size()], iterations * (1 + random() % 3),
                                      1 + random() % 9000, random() % 500));
    profile.totals.back().is_name_cut = random() % 4 == 0;
  }
  return profile;
}

TEST(Comparison, RowsAddUpAndTheSidesCanBeSwapped) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    const Profile a = random_rows(random);
    const Profile b = random_rows(random);
    const Comparison result = compared(a, b);
    for (const std::vector<ComparisonRow>* rows : {&result.rows, &result.work_rows}) {
      double a_ns = 0;
      double b_ns = 0;
      for (const ComparisonRow& row : *rows) {
        a_ns += row.a_ns;
        b_ns += row.b_ns;
      }
      ASSERT_NEAR(a_ns, result.a.ns, 1e-6);
      ASSERT_NEAR(b_ns, result.b.ns, 1e-6);
    }
    ASSERT_EQ(result.story.size(), 5);
    const Comparison swapped = compared(b, a);
    ASSERT_EQ(swapped.rows.size(), result.rows.size());
    ASSERT_EQ(swapped.noise, result.noise);
    for (const ComparisonRow& row : compared(a, a).rows) ASSERT_EQ(row.change, Change::Same) << row.name;
  }
}

}  // namespace
}  // namespace ferrule::profile
