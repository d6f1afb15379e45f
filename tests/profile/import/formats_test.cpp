#include <cmath>
#include <random>

#include "profile/import/samples.h"

namespace ferrule::profile {
namespace {

double metric_value(const Counters& launch, std::string_view name, std::string_view unit) {
  for (const Metric& metric : launch.metrics) {
    if (metric.name == name && metric.unit == unit) return metric.value;
  }
  return -1;
}

TEST(NsysText, GivesEachReportItsKind) {
  const Profile profile = sample("nsys_stats.txt");
  const Summary summary = summarize(profile);
  EXPECT_EQ(profile.tool, "nsys");
  EXPECT_THAT(listed(summary.api), ElementsAre("cudaLaunchKernel: 1212 in 6060000"));
  EXPECT_THAT(listed(summary.ranges), ElementsAre("forward: 3 in 900000", "io:load: 1 in 300000"));
  EXPECT_EQ(summary.ranges[1].kind, Kind::StartEndRange);
  ASSERT_THAT(listed(summary.memory),
              ElementsAre("[CUDA memcpy Host-to-Device]: 2 in 70000",
                          "[CUDA memcpy Unified Device-to-Host]: 1 in 29000", "[CUDA memset]: 1 in 1000"));
  EXPECT_EQ(summary.memory[0].total_bytes, 3'146'000);
  EXPECT_EQ(summary.memory[1].kind, Kind::Migration);
  EXPECT_EQ(summary.kernels[0].spread_ns.median, 1990.5);
  EXPECT_EQ(summary.kernels[0].spread_ns.deviation, 40.2);
}

TEST(NsysText, NeverMergesCutNames) {
  for (const std::string mark : {"…", "...", "â€¦"}) {
    const Summary summary = summarize(parsed(replaced(sample_text("nsys_stats.txt"), "…", mark)));
    const std::string cut = "sm80_xmma_gemm_f16f16_tilesiz" + mark;
    ASSERT_THAT(listed(summary.kernels), ElementsAre("void scale<(int)4>(float *, int): 1200 in 2400000",
                                                     cut + ": 8 in 400000", cut + ": 4 in 200000"));
    EXPECT_FALSE(summary.kernels[0].is_name_cut);
    EXPECT_TRUE(summary.kernels[1].is_name_cut);
  }
}

TEST(NsysText, NeverMergesCutNamesOfATimeline) {
  const Profile profile = parsed("Start (ns),Duration (ns),Name\n0,5,long…\n10,7,long…\n20,1,a\n30,2,a\n");
  EXPECT_THAT(kernels_of(profile), ElementsAre("long…: 1 in 7", "long…: 1 in 5", "a: 2 in 3"));
}

TEST(NsysText, ReadsEarlyReleases) {
  const Summary summary = summarize(sample("nsys_old.txt"));
  EXPECT_THAT(listed(summary.api), ElementsAre("cudaMalloc: 2 in 800000"));
  ASSERT_THAT(listed(summary.kernels), ElementsAre("add(int, float*): 3 in 9000"));
  EXPECT_EQ(summary.kernels[0].launch, (Launch{{64, 2, 1}, {256, 1, 1}}));
  EXPECT_EQ(summary.kernels[0].spread_ns.most, 4000);
}

TEST(NsysText, TakesAUnitFromTheTitle) {
  const Summary summary =
      summarize(parsed("CUDA Memory Operation Statistics (nanoseconds)\n\n"
                       "Time(%) Total Time Operations Average Name\n100.0 900 2 450.0 [CUDA memcpy HtoD]\n\n"
                       "CUDA Memory Operation Statistics (by size in KiB):\n\n"
                       "Total Operations Average Name\n8.0 2 4.0 [CUDA memcpy HtoD]\n"));
  ASSERT_THAT(listed(summary.memory), ElementsAre("[CUDA memcpy Host-to-Device]: 2 in 900"));
  EXPECT_EQ(summary.memory[0].total_bytes, 8192);
}

TEST(NsysText, CountsKernelsOnceThatTwoReportsList) {
  const Profile profile =
      parsed(sample_text("nsys_kernels.csv") +
             "\nTotal Time (ns),Instances,GridXYZ,BlockXYZ,Name\n600000,12,1 1 1,32 1 1,gemm\n");
  EXPECT_EQ(total_ns(summarize(profile).kernels), 3'000'000);
  EXPECT_THAT(profile.notices, ElementsAre(HasSubstr("several tables")));
}

TEST(NsysCsv, TellsCallsOfCudaFromOthersWithoutATitle) {
  const Summary summary =
      summarize(parsed("Total Time (ns),Num Calls,Name\n9,1,poll\n5,1,cuInit\n4,2,cudaFree\n"));
  EXPECT_THAT(listed(summary.api), ElementsAre("cuInit: 1 in 5", "cudaFree: 2 in 4"));
  EXPECT_TRUE(summary.kernels.empty());
}

TEST(NsysCsv, ReadsTheGpuTrace) {
  const Profile profile = sample("nsys_trace.csv");
  ASSERT_EQ(profile.events.size(), 2);
  EXPECT_EQ(profile.events[0].bytes, 2'000'000);
  EXPECT_TRUE(profile.events[0].is_pageable);
  const Event& kernel = profile.events[1];
  EXPECT_EQ(kernel.start_ns, 1000);
  EXPECT_EQ(kernel.correlation, 12);
  EXPECT_EQ(profile.tracks[kernel.track].device, 1);
  EXPECT_EQ(profile.launches[kernel.launch], (Launch{{64, 1, 1}, {128, 1, 1}, 32, 1000}));
}

TEST(Nvprof, ReadsSummaries) {
  for (const char* name : {"nvprof_summary.txt", "nvprof_summary.csv"}) {
    const Summary summary = summarize(sample(name));
    ASSERT_THAT(listed(summary.kernels), ElementsAre("step(float*, int): 4 in 1200000000"));
    EXPECT_EQ(summary.kernels[0].spread_ns.least, 290e6);
    EXPECT_EQ(listed(summary.api).at(0), "cudaLaunchKernel: 4 in 45500");
  }
  const Summary summary = summarize(sample("nvprof_summary.txt"));
  ASSERT_THAT(listed(summary.memory), ElementsAre("[CUDA memcpy Device-to-Host]: 1 in 1200000",
                                                  "[CUDA memcpy Unified Host-to-Device]: 4 in 250000"));
  EXPECT_EQ(summary.memory[1].total_bytes, 2 << 20);
}

TEST(Nvprof, AddsUpProcesses) {
  const std::string one = sample_text("nvprof_summary.csv");
  EXPECT_THAT(kernels_of(parsed(one + replaced(one, "==77==", "==78=="))),
              ElementsAre("step(float*, int): 8 in 2400000000"));
}

TEST(Nvprof, ReadsEarlyReleases) {
  const Summary summary =
      summarize(parsed("==1== Profiling result:\nTime(%) Time Calls Name\n100.00% 2.5us 1 add(int)\n\n"
                       "==1== API calls:\nTime(%) Time Calls Name\n100.00% 1.5ms 3 cudaMalloc\n"));
  EXPECT_THAT(listed(summary.kernels), ElementsAre("add(int): 1 in 2500"));
  EXPECT_THAT(listed(summary.api), ElementsAre("cudaMalloc: 3 in 1500000"));
}

TEST(Nvprof, ReadsTraces) {
  for (const char* name : {"nvprof_trace.txt", "nvprof_trace.csv"}) {
    const Profile profile = sample(name);
    ASSERT_THAT(kernels_of(profile), ElementsAre("step(float*, int): 2 in 60000"));
    EXPECT_EQ(profile.events[0].bytes, 2 << 20);
    EXPECT_EQ(profile.events[2].start_ns, 2'000'000);
    EXPECT_EQ(profile.events[2].correlation, 129);
    EXPECT_THAT(profile.launches, ElementsAre(Launch{{8, 4, 1}, {64, 1, 1}, 30, 1024}));
    EXPECT_EQ(profile.devices.at(0).name, "Tesla T4");
  }
}

TEST(Ncu, ReadsText) {
  const Profile profile = sample("ncu_details.txt");
  EXPECT_THAT(kernels_of(profile), ElementsAre("void fill<float>(T1 *, int): 2 in 20000"));
  ASSERT_EQ(profile.counters.size(), 2);
  const Counters& first = profile.counters[0];
  EXPECT_EQ(first.launch, (Launch{{32, 2, 1}, {256, 1, 1}, 16, 2050}));
  EXPECT_EQ(first.metrics.size(), 8);
  EXPECT_EQ(metric_value(first, "SM Frequency", "cycle/s"), 1.5e9);
  EXPECT_EQ(metric_value(first, "Elapsed Cycles", "cycle"), 18750);
  EXPECT_EQ(metric_value(first, "Compute (SM) Throughput", "%"), 7.25);
  EXPECT_EQ(metric_value(first, "Waves Per SM", ""), 0.18);
  EXPECT_EQ(profile.counters[1].metrics.size(), 1);
  EXPECT_EQ(profile.devices.at(0).architecture, 89);
  EXPECT_EQ(profile.devices.at(0).multiprocessors, 58);
}

TEST(Ncu, ReadsEachPageAsCsv) {
  for (const char* name : {"ncu_details.csv", "ncu_raw.csv", "ncu_summary.csv", "ncu_summary.txt"}) {
    const Profile profile = sample(name);
    EXPECT_THAT(kernels_of(profile), ElementsAre("fill(float *, int): 2 in 20000")) << name;
    EXPECT_THAT(profile.counters.at(0).launch.grid, ElementsAre(32, 2, 1)) << name;
  }
  EXPECT_EQ(metric_value(sample("ncu_details.csv").counters.at(0), "Memory Throughput", "byte/s"), 345.25e9);
  EXPECT_EQ(metric_value(sample("ncu_raw.csv").counters.at(0), "dram__bytes_read.sum", "byte"), 2.25e6);
  const Profile source = sample("ncu_source.csv");
  ASSERT_EQ(source.hotspots.size(), 2);
  const Hotspot& load = source.hotspots[1];
  EXPECT_EQ(fmt::format("{} {} {} {}", load.function, load.address, load.instruction, load.samples),
            "fill(float *, int) 16 LDG.E R2, [R4.64] 90");
  EXPECT_THAT(load.stalls, ElementsAre(std::pair("long_sb", 88), std::pair("wait", 2)));
}

TEST(Ncu, ReadsAnEditedPaste) {
  const Profile profile = parsed(
      "k(int) (4, 1, 1)x(32, 1, 1), Invocations 3\nSection: Mine\nDuration us 2.50  <-- look\n\n"
      "Total Time (ns) Count Operation\n70 2 [CUDA memset]\n");
  EXPECT_THAT(listed(profile.totals),
              ::testing::UnorderedElementsAre("k(int): 3 in 7500", "[CUDA memset]: 2 in 70"));
}

TEST(Ncu, ListsAKernelThatHasNoTime) {
  const Profile profile =
      parsed("k (1, 1, 1)x(32, 1, 1), Context 1, Stream 7\nSection: Mine\nsm__busy.pct % 0\n");
  EXPECT_THAT(kernels_of(profile), ElementsAre("k: 0 in 0"));
  EXPECT_EQ(metric_value(profile.counters.at(0), "sm__busy.pct", "%"), 0);
  EXPECT_THAT(profile.notices, ElementsAre(HasSubstr("no time")));
}

TEST(Ascend, SumsByTypeOfOperator) {
  const Profile statistic = sample("op_statistic.csv");
  EXPECT_THAT(kernels_of(statistic), ElementsAre("MatMul: 4 in 1250125", "Sum: 3 in 149875"));
  EXPECT_EQ(statistic.totals[2].category, "MIX_AIV");
  EXPECT_TRUE(statistic.kernels_are_layers);

  const std::string details = sample_text("kernel_details.csv");
  const std::string summary = replaced(details, "Name,Type,Accelerator Core,Start Time(us),Duration(us)",
                                       "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)");
  for (const std::string& text : {details, summary}) {
    const Profile profile = parsed(text);
    ASSERT_THAT(kernels_of(profile),
                ElementsAre("hcom_allReduce_: 1 in 5000000", "MatMul: 1 in 1250125", "Sum: 1 in 149875"));
    EXPECT_EQ(profile.events[1].start_ns, 2'000'001);
    EXPECT_EQ(profile.events[2].kind, Kind::Communication);
  }
}

TEST(Ascend, JoinsTheFilesOfMsprofOp) {
  const Profile profile = sample("OPPROF_20250102100000_ABC");
  EXPECT_THAT(kernels_of(profile), ElementsAre("MatmulCustom_0: 1 in 42500"));
  ASSERT_EQ(profile.counters.size(), 1);
  const Counters& launch = profile.counters[0];
  EXPECT_EQ(launch.kernel, "MatmulCustom_0");
  EXPECT_EQ(metric_value(launch, "aic_cube_ratio", ""), 0.375);
  EXPECT_EQ(metric_value(launch, "aiv_vec_ratio", ""), 0.125);
  EXPECT_EQ(metric_value(launch, "aic_cube_fops", ""), 4000);
  EXPECT_EQ(metric_value(launch, "read_main_memory_datas", "byte"), 128 << 10);
  EXPECT_EQ(launch.metrics.back().group, "Memory");
}

TEST(Trtexec, ReadsLayers) {
  for (const char* name : {"trtexec_layers.log", "trtexec_8.log", "trtexec_profile.json"}) {
    const Profile profile = sample(name);
    ASSERT_THAT(kernels_of(profile),
                ElementsAre("conv + relu: 200 in 30000000", "191 + pool: 200 in 10000000"))
        << name;
    EXPECT_EQ(profile.totals[0].spread_ns.median, 149'000);
    EXPECT_EQ(profile.iterations, 200);
    EXPECT_TRUE(profile.kernels_are_layers);
  }
  const Profile log = sample("trtexec_layers.log");
  EXPECT_EQ(log.subject, "net.onnx");
  EXPECT_EQ(log.devices.at(0).architecture, 89);
  EXPECT_EQ(log.devices.at(0).memory_bytes_per_s, 300e9);
}

TEST(Trtexec, ReadsWholeInferences) {
  const Profile log = sample("trtexec_summary.log");
  ASSERT_THAT(kernels_of(log), ElementsAre("(whole inference): 200 in 50000000"));
  EXPECT_EQ(log.totals[0].spread_ns.most, 300'000);
  const Profile times = sample("trtexec_times.json");
  EXPECT_THAT(times.iteration_ns, ElementsAre(240'000, 260'000));
  EXPECT_THAT(listed(times.totals), ElementsAre("[CUDA memcpy Host-to-Device]: 2 in 60000"));
  EXPECT_THAT(refusal("&&&& FAILED TensorRT.trtexec # trtexec --onnx=a.onnx\n"),
              HasSubstr("run that failed"));
}

TEST(Trtexec, ReadsLayerInfo) {
  const Profile profile = sample("trtexec_layer_info.json");
  ASSERT_EQ(profile.steps.size(), 2);
  const Step& conv = profile.steps[0];
  EXPECT_THAT(conv.onnx_nodes, ElementsAre("conv[0]", "relu"));
  EXPECT_EQ(conv.tactic, "sm80_xmma_fprop_tensor16x8x16");
  EXPECT_EQ(conv.precision, "fp16");
  EXPECT_EQ(conv.flops, 2 * 576 * 8 * 8);
  EXPECT_EQ(conv.bytes, 2 * (256 + 1024 + 576));
  EXPECT_THAT(profile.steps[1].reads, ElementsAre(0));
  EXPECT_EQ(profile.steps[1].bytes, 0) << "a dynamic size is unknown";
  EXPECT_EQ(parsed(R"({"Layers": ["a + b", "c"], "Bindings": []})").steps.at(1).name, "c");
}

TEST(PastedTable, MayComeFromMarkdownOrAWebPage) {
  const auto expected = ElementsAre("void a<float>(x | y): 1200 in 2400000", "b_c<int>: 12 in 600000");
  EXPECT_THAT(kernels_of(sample("markdown.md")), expected);
  EXPECT_THAT(
      kernels_of(parsed("Kernel\tAvg (us)\tCalls\nvoid a<float>(x | y)\t2\t1200\nb_c<int>\t50\t12\n")),
      expected);
  EXPECT_THAT(kernels_of(parsed("+----+\n| Total Time (ns) | Instances | Name |\n+----+\n"
                                "| 2,400,000 | 1,200 | a|b |\n+----+\n")),
              ElementsAre("a|b: 1200 in 2400000"));
  EXPECT_THAT(kernels_of(parsed("Layer      Time (ms)\nconv 1     2.5\nrelu       1 us\n\nexit code 3\n")),
              ElementsAre("conv 1: 0 in 2500000", "relu: 0 in 1000"));
}

TEST(PastedTable, TellsAnOperatorNamedSumFromTheSum) {
  EXPECT_THAT(kernels_of(parsed("Op,Time (ns)\nAdd,5\nSum,5\nMul,2\nSum,12\n")),
              ElementsAre("Add: 0 in 5", "Sum: 0 in 5", "Mul: 0 in 2"));
}

TEST(PastedTable, FindsItsSumHoweverTheRowsAreRounded) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int rows = 2 + trial % 23;
    const int decimals = trial % 3;
    std::string table = "Name,Time (ms)\n";
    double sum = 0;
    for (int i = 0; i < rows; ++i) {
      const double time = std::uniform_real_distribution(0.0, 4.0)(random) / std::pow(10, decimals);
      table += fmt::format("layer{},{:.{}f}\n", i, time, decimals);
      sum += time;
    }
    table += fmt::format("{},{:.{}f}\n", trial % 2 == 0 ? "Total" : "Sum", sum, decimals);
    EXPECT_EQ(kernels_of(parsed(table)).size(), rows) << table;
  }
}

TEST(PastedTable, SaysWhenARowNamedTotalIsTooSmallToBeOne) {
  const Profile profile = parsed("Name,Time (ns)\na,500\nb,300\nTotal,700\n");
  EXPECT_THAT(kernels_of(profile), ElementsAre("Total: 0 in 700", "a: 0 in 500", "b: 0 in 300"));
  EXPECT_THAT(profile.notices, Contains(HasSubstr("'Total' on line 4 is counted like any other")));
}

TEST(PastedTable, FindsSumsByOtherNamesAndInOtherPlaces) {
  for (const std::string label :
       {"Total time", "TOTAL (3 kernels)", "Overall", "All", "Subtotal", "GPU total:", "Total"}) {
    for (const std::string& rows :
         {"a,10\nb,20\nc,35\n" + label + ",65\n", label + ",65\na,10\nb,20\nc,35\n"}) {
      const Profile profile = parsed("Name,Time (ns)\n" + rows);
      EXPECT_THAT(kernels_of(profile), ElementsAre("c: 0 in 35", "b: 0 in 20", "a: 0 in 10")) << rows;
      EXPECT_THAT(profile.notices, ElementsAre()) << rows;
    }
  }
  EXPECT_THAT(
      kernels_of(parsed(
          "Name,Time (ns)\na,100\nb,200\nTotal,300\nc,50\nTotal,50\nd,7\nd Total,7\nGrand Total,357\n")),
      ElementsAre("b: 0 in 200", "a: 0 in 100", "c: 0 in 50", "d: 0 in 7"));
  EXPECT_THAT(kernels_of(parsed("Name,Calls,Avg (ns)\na,10,100\nb,10,200\nTotal,20,150\n")),
              ElementsAre("b: 10 in 2000", "a: 10 in 1000"));
}

TEST(PastedTable, KeepsRowsThatOnlySoundLikeSums) {
  EXPECT_THAT(kernels_of(parsed("Op,Time (ns)\nSum,900\nTotal variation,500\nAdd,100\nAll,1500\n")),
              ElementsAre("Sum: 0 in 900", "Total variation: 0 in 500", "Add: 0 in 100"));
  EXPECT_EQ(
      kernels_of(parsed("OP Type,Core Type,Time (ns)\nSum,AI_CPU,5\nAdd,AI_CORE,3\nMul,AI_CORE,2\n")).size(),
      3);
  EXPECT_THAT(kernels_of(parsed("Name,Time (ns)\nTotal,5\n")), ElementsAre("Total: 0 in 5"));
  EXPECT_THAT(listed(summarize(parsed("Time (ns),Range\n900,total\n500,step\n")).ranges),
              ElementsAre("total: 0 in 900", "step: 0 in 500"));
}

TEST(PastedTable, SaysWhenARowOfAnyNameIsTheSumOfTheOthers) {
  EXPECT_THAT(parsed("Name,Time (ns)\na,100\nb,200\nc,350\nGesamt,650\n").notices,
              ElementsAre(HasSubstr("line 5 takes as long as all others")));
}

TEST(PastedTable, IsCutShortByAnEllipsisAmongItsKernels) {
  const std::string rows = "Time (ns)  Calls  Name\n5  1  a\n";
  EXPECT_THAT(parsed(rows + "... and 395 more; --all shows them\n").cut_short, HasSubstr("line 3"));
  EXPECT_EQ(parsed(rows + "\nWriting the output\n...\n").cut_short, "");
  EXPECT_EQ(parsed(rows + "\nTime (ns)  Num Calls  Name\n5  1  cudaFree\n...\n").cut_short, "");
}

TEST(PastedTable, MayHaveAnEmptyLastCell) {
  EXPECT_THAT(kernels_of(parsed("Time (ns)  Calls  Name       ONNX Nodes\n"
                                "---------  -----  ---------  ----------\n"
                                "        7      1  conv #2    a and b\n"
                                "        5      1  (the rest)\n"
                                "        3      1  relu\n"
                                "        2      1  conv #3\n")),
              testing::IsSupersetOf({"conv #2: 1 in 7", "relu: 1 in 3", "conv #3: 1 in 2"}));
}

TEST(PastedTable, EndsAtTheNextTitleOfAReport) {
  EXPECT_THAT(kernels_of(parsed("** Operators:\nTime (%)  Total Time (ns)  Name\n100.0  7000  conv\n\n"
                                "** Steps:\nTime (%)  Avg (us)  Step\n100.0  0.7  conv\n")),
              ElementsAre("conv: 0 in 7000"));
}

TEST(TwoRuns, GetANoticeInOneTable) {
  EXPECT_THAT(parsed("Time (%),Total Time (ns),Name\n100.0,5,a\n100.0,7,a\n").notices,
              ElementsAre(HasSubstr("far over 100%")));
}

TEST(TwoRuns, AreRefusedInEveryForm) {
  for (const char* name :
       {"nsys_trace.csv", "nvprof_trace.csv", "kernel_details.csv", "trtexec_profile.json",
        "trtexec_times.json", "pytorch.json", "onnxruntime.json", "ncu_details.csv", "ncu_raw.csv"}) {
    EXPECT_THAT(refusal(repeated(sample_text(name), 2)), HasSubstr("give each a file")) << name;
  }
  EXPECT_THAT(refusal("Time (%),Total Time (ns),Name\n100.0,5,a\nTime (%),Total Time (ns),Name\n100.0,7,b\n"),
              HasSubstr("line 3: the shares"));
  EXPECT_THAT(refusal(repeated("GPU Compute Time: min = 1 ms, max = 2 ms, mean = 1.5 ms\n", 2)),
              HasSubstr("line 2: a second performance summary"));
}

TEST(TwoRuns, GetANoticeWhereNcuGivesNoIds) {
  for (const char* name : {"ncu_details.txt", "ncu_summary.txt", "ncu_summary.csv"}) {
    const std::string run = "==PROF== Connected to process 7 (/bin/a)\n" + sample_text(name);
    EXPECT_THAT(parsed(run).notices, testing::Not(testing::Contains(HasSubstr("added up")))) << name;
    EXPECT_THAT(parsed(run + run).notices, testing::Contains(HasSubstr("added up"))) << name;
  }
}

TEST(TwoRuns, AreToldFromATableThatGoesOn) {
  const Profile shares =
      parsed("Time (%),Total Time (ns),Name\n70.0,7,a\nTime (%),Total Time (ns),Name\n30.0,3,b\n");
  EXPECT_THAT(kernels_of(shares), ElementsAre("a: 0 in 7", "b: 0 in 3"));
  EXPECT_THAT(shares.notices, ElementsAre());
  EXPECT_THAT(
      kernels_of(parsed("Start (ns),Duration (ns),Name\n0,5,a\nStart (ns),Duration (ns),Name\n9,5,a\n")),
      ElementsAre("a: 2 in 10"));
  EXPECT_THAT(parsed(repeated("Name,Duration (ns)\na,5\n", 2)).notices, ElementsAre(HasSubstr("added up")));
  EXPECT_EQ(kernels_of(parsed(sample_text("trtexec_profile.json") + "\n{\"status\": 0}\n[I] done\n")),
            kernels_of(sample("trtexec_profile.json")));
}

TEST(PastedTable, TakesNoTraceOfRangesForKernels) {
  EXPECT_THAT(refusal("Start (ns),End (ns),Duration (ns),DurChild (ns),Name,RangeId\n0,9,9,0,:step,1\n"),
              HasSubstr("no rows of kernels"));
}

}  // namespace
}  // namespace ferrule::profile
