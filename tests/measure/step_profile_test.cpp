#include "measure/step_profile.h"

#include <gmock/gmock.h>

#include "profile/render/op_statistic.h"
#include "profile/render/text.h"

namespace ferrule::measure {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// Two steps write halves of one buffer, and a third reads it. The plan is never loaded.
compiler::Executable concatenating_plan(int members_of_first_launch = 0) {
  auto plan = std::make_shared<runtime::Plan>();
  plan->schedule.tensors.resize(2);
  plan->schedule.main = {{0}, {{RunSegment{0}, {0}, {1}}}, {1}};
  runtime::PlannedSegment& segment = plan->segments.emplace_back();
  for (const Place place : {Place::Input, Place::Arena, Place::Output}) {
    segment.memory.buffers.push_back({.dtype = DType::F16, .shape = {8}, .place = place});
  }
  const auto add_step = [&](const char* name, int from, int to, std::vector<int> results) {
    const runtime::Launch launch = {.when = boolean(true),
                                    .arguments = {runtime::TensorMap{{from}}, runtime::Address{to}},
                                    .tensor_cores = true};
    segment.steps.push_back({{.name = name, .bytes = 32, .results = std::move(results)}, {launch}});
  };
  add_step("half", 0, 1, {});
  add_step("half", 0, 1, {1});
  add_step("whole", 1, 2, {2});
  for (int position = 0; position < members_of_first_launch; ++position)
    segment.steps[position].variants[0].super_kernel = {
        .members = members_of_first_launch, .position = position, .scope = "sk", .buffers = {0, 1}};
  return {.plan = plan};
}

profile::Profile profile_of_run(double whole_ns, std::vector<double> step_ns) {
  const SteppedRun run = {whole_ns, {{0, {}, std::move(step_ns)}}};
  return profile_of_steps(concatenating_plan(), {&run, 1});
}

std::vector<int64_t> durations_of(const profile::Profile& profile) {
  std::vector<int64_t> durations;
  int64_t end = 0;
  for (const profile::Event& event : profile.events) {
    EXPECT_EQ(event.start_ns, end);
    end += durations.emplace_back(event.duration_ns);
  }
  EXPECT_THAT(profile.iteration_ns, ElementsAre(end));
  return durations;
}

TEST(StepProfile, APlanGivesItsGraphAndUniqueNames) {
  const profile::Profile profile = profile_of_run(3, {1, 1, 1});
  ASSERT_EQ(profile.steps.size(), 3);
  EXPECT_EQ(profile.steps[1].name, "half #2");
  EXPECT_THAT(profile.steps[1].reads, ElementsAre());
  EXPECT_THAT(profile.steps[2].reads, ElementsAre(0, 1));
  EXPECT_EQ(profile.steps[2].precision, "fp16");
  EXPECT_EQ(profile.steps[2].tensor_cores, true);
}

TEST(StepProfile, StepsAreScaledToTheWholeRunAndSaySo) {
  const profile::Profile profile = profile_of_run(1000, {350, 350, 350});
  EXPECT_THAT(durations_of(profile), ElementsAre(333, 334, 333));
  EXPECT_THAT(profile.notices, ElementsAre(HasSubstr("105.0%")));
}

TEST(StepProfile, ASuperKernelIsOneLaunchWithARangeForEachMember) {
  const SteppedRun run = {6000, {{0, {}, {1000, 3000, 2000}}}};
  const profile::Profile profile = profile_of_steps(concatenating_plan(2), {&run, 1});
  std::vector<std::tuple<std::string, bool, int64_t, int64_t>> events;
  for (const profile::Event& event : profile.events)
    events.emplace_back(profile.names[event.name], event.kind == profile::Kind::Kernel, event.start_ns,
                        event.duration_ns);
  EXPECT_THAT(events,
              ElementsAre(FieldsAre("sk: half", false, 0, 1000), FieldsAre("sk: half #2", false, 1000, 3000),
                          FieldsAre("sk", true, 0, 4000), FieldsAre("whole", true, 4000, 2000)));
  ASSERT_EQ(profile.steps.size(), 2);
  EXPECT_THAT(profile.steps[1].reads, ElementsAre(0));

  const profile::Report report = profile::make_report(profile);
  EXPECT_EQ(report.total_kernel_ns, 6000);
  const std::string text = profile::report_text(profile, report);
  EXPECT_THAT(text, ContainsRegex("50.0 +3.00 +75.0 +sk +half #2"));
  EXPECT_THAT(text, Not(HasSubstr("nvtx_sum")));
  EXPECT_THAT(profile::op_statistic_csv(profile, report),
              HasSubstr("0,SuperKernel,MIX_AIC,1,4.000,4.000,4.000,4.000,66.667"));
}

TEST(StepProfile, MuchTimeOutsideTheStepsIsNotBlamedOnThem) {
  const profile::Profile profile = profile_of_run(1000, {100, 0, 200});
  EXPECT_THAT(durations_of(profile), ElementsAre(100, 0, 200, 700));
  EXPECT_EQ(profile.names[profile.events.back().name], kOutsideSteps);
  EXPECT_THAT(durations_of(profile_of_run(1000, {0, 0, 0})), ElementsAre(0, 0, 0, 1000));
}

}  // namespace
}  // namespace ferrule::measure
