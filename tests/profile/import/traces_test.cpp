#include "profile/import/samples.h"

namespace ferrule::profile {
namespace {

std::string trace_event(std::string_view category, std::string_view name, int start, int duration) {
  return fmt::format(R"({{"ph":"X","cat":"{}","name":"{}","pid":1,"tid":1,"ts":{},"dur":{}}})", category,
                     name, start, duration);
}

TEST(PyTorchTrace, GivesDeviceWorkCallsAndRanges) {
  const Profile profile = sample("pytorch.json");
  const Summary summary = summarize(profile);
  EXPECT_THAT(listed(summary.kernels), ElementsAre("add<µ \"😀\">: 1 in 12250"));
  EXPECT_THAT(listed(summary.memory),
              ElementsAre("[CUDA memcpy Device-to-Host]: 1 in 2000", "[CUDA memset]: 1 in 1000"));
  EXPECT_THAT(listed(summary.host_operators), ElementsAre("aten::add: 1 in 50000"));
  EXPECT_EQ(profile.iterations, 1);
  ASSERT_EQ(profile.events.size(), 6);
  const Event& call = profile.events[2];
  const Event& kernel = profile.events[3];
  EXPECT_EQ(kernel.start_ns, 30'501) << "a double cannot hold these time stamps";
  EXPECT_EQ(kernel.correlation, call.correlation);
  EXPECT_EQ(profile.tracks[kernel.track].process, profile.tracks[call.track].process);
  EXPECT_EQ(profile.tracks[kernel.track].device, 1);
  EXPECT_EQ(profile.launches[kernel.launch], (Launch{{8, 2, 1}, {128, 1, 1}, 16, 512}));
  EXPECT_TRUE(kernel.is_in_graph);
  EXPECT_TRUE(profile.events[4].is_pageable);
  EXPECT_EQ(profile.devices.at(0).multiprocessors, 58);
}

TEST(PyTorchTrace, TakesKeysInAnyOrderAndNumbersInAnySpelling) {
  const Profile profile =
      parsed(R"([{"args":{"stream":"9"},"dur":"1.5e1","ts":2.00049,"name":"k","cat":"Kernel","ph":"X"}])");
  ASSERT_THAT(kernels_of(profile), ElementsAre("k: 1 in 15000"));
  EXPECT_EQ(profile.tracks[0].stream_or_thread, 9);
}

TEST(PyTorchTrace, OfTheHostAloneCountsNoTimeTwice) {
  const Profile profile =
      parsed(fmt::format("[{},{},{}]", trace_event("cpu_op", "addmm", 2, 7),
                         trace_event("cpu_op", "linear", 2, 9), trace_event("cpu_op", "relu", 11, 3)));
  EXPECT_THAT(kernels_of(profile), ElementsAre("linear: 1 in 9000", "relu: 1 in 3000"));
  EXPECT_THAT(profile.notices, ElementsAre(HasSubstr("on the host")));
}

TEST(PyTorchTrace, MayHaveTheLabelsOfNsys) {
  const Profile profile =
      parsed("[" + trace_event("gpu_memcpy", "[CUDA memcpy Unified Host-to-Device]", 0, 2) + "]");
  EXPECT_THAT(listed(summarize(profile).memory),
              ElementsAre("[CUDA memcpy Unified Host-to-Device]: 1 in 2000"));
  EXPECT_EQ(profile.events.at(0).kind, Kind::Migration);
}

TEST(PyTorchTrace, SaysWhatItLeavesOut) {
  const Profile profile =
      parsed(fmt::format("[{},{}]", trace_event("kernel", "a", 0, 2), trace_event("kernel", "b", 5, -1)));
  EXPECT_THAT(kernels_of(profile), ElementsAre("a: 1 in 2000"));
  EXPECT_EQ(profile.dropped_events, 1);
}

TEST(PyTorchTrace, CutOffAnywhereIsMarkedOrRefused) {
  const std::string text = sample_text("pytorch.json");
  for (size_t length = text.find("\"traceEvents\"") + 13; length < text.rfind('}'); ++length) {
    const std::string error = error_of([&] { EXPECT_NE(parsed(text.substr(0, length)).cut_short, ""); });
    EXPECT_THAT(error,
                HasSubstr(length > text.find("900}") + 3 ? "no error" : "ends before its last bracket"));
  }
}

TEST(PyTorchTrace, IsTheSameWhereverTheBufferEnds) {
  const std::string text = sample_text("pytorch.json");
  const std::string expected = figures_of(parsed(text));
  // The format is found in the first MiB, which is read at once.
  const size_t events = text.find("\"traceEvents\": [") + 16;
  const std::string head = text.substr(0, events) + std::string((1 << 20) - events, ' ');
  const std::string tail = text.substr(events);
  for (size_t shift = 0; shift < tail.size(); shift += 3) {
    ASSERT_EQ(figures_of(parsed(head.substr(0, head.size() - shift) + tail)), expected) << shift;
  }
}

TEST(PyTorchTrace, OfManyBlocksLosesNothing) {
  std::string text = "[";
  for (int i = 0; i < 80'000; ++i) text += trace_event("kernel", "k", i, 1) + ",\n";
  EXPECT_THAT(kernels_of(parse_profile(gzipped(text + "]"), "file")), ElementsAre("k: 80000 in 80000000"));
  EXPECT_THAT(refusal(text + "{oops}]"), HasSubstr("line 80001: the JSON has 'oops}]' where a key"));
}

TEST(OnnxRuntimeTrace, GivesTheTimesOfNodes) {
  const Profile profile = sample("onnxruntime.json");
  EXPECT_EQ(profile.tool, "ONNX Runtime");
  EXPECT_THAT(kernels_of(profile), ElementsAre("conv: 1 in 70000", "If: 1 in 20000"));
  EXPECT_THAT(profile.iteration_ns, ElementsAre(110'000));
  EXPECT_EQ(profile.steps.at(0).kind, "Conv");
  EXPECT_THAT(profile.steps.at(0).onnx_nodes, ElementsAre("conv"));
}

TEST(OnnxRuntimeTrace, NeverAddsNodesToKernels) {
  const Profile profile = parsed(
      "[" + trace_event("Node", "conv_kernel_time", 0, 9) +
      R"(,{"cat":"Kernel","ph":"X","name":"gemm","ts":3,"dur":4,"args":{"grid_x":"8","grid_y":"2","grid_z":"1"}}])");
  EXPECT_THAT(kernels_of(profile), ElementsAre("gemm: 1 in 4000"));
  EXPECT_THAT(listed(summarize(profile).host_operators), ElementsAre("conv: 1 in 9000"));
  EXPECT_THAT(profile.launches.at(0).grid, ElementsAre(8, 2, 1));
}

TEST(Trace, DoesNotCountTheEmptyStepThatEndsIt) {
  const auto event = [](const char* category, const std::string& name, int start) {
    return fmt::format(R"({{"ph":"X","cat":"{}","name":"{}","ts":{},"dur":5}},)", category, name, start);
  };
  std::string events;
  for (int step = 0; step < 3; ++step) {
    events += event("user_annotation", fmt::format("ProfilerStep#{}", step), 100 * step);
    events += event("cuda_runtime", step < 2 ? "cudaLaunchKernel" : "cudaDeviceSynchronize", 100 * step + 1);
    if (step < 2) events += event("kernel", "gemm", 100 * step + 150);
  }
  EXPECT_EQ(parsed("[" + events + "{}]").iterations, 2);
  EXPECT_EQ(parsed("[" + events + event("cpu_op", "aten::mm", 202) + "{}]").iterations, 3);
}

}  // namespace
}  // namespace ferrule::profile
