// Databases, folders, limits, and what must not be copied from a file.
#include <filesystem>

#include "helpers/temporary_folder.h"
#include "profile/import/builder.h"
#include "profile/import/limits.h"
#include "profile/import/samples.h"
#include "profile/model/sqlite.h"
#include "profile/model/store.h"

namespace ferrule::profile {
namespace {

// Process 5 has the global id 5 << 24, which is 83886080.
constexpr const char* kNsysExport = R"(
  CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
  INSERT INTO StringIds VALUES (1, 'add(float *)'), (2, 'cudaLaunchKernel_v7000'), (3, 'decode'), (4, 'USER=alice');
  CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName,
    gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread, staticSharedMemory, dynamicSharedMemory, graphNodeId);
  INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1100, 1400, 1, 7, 9, 83886080, 1, 4, 2, 1, 64, 1, 1, 16, 100, 28, NULL),
    (2000, 2100, 1, 7, 10, 83886080, 1, 4, 2, 1, 64, 1, 1, 16, 100, 28, 33);
  CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, bytes, copyKind, srcKind, dstKind);
  INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (3000, 3050, 64, 1, 0, 2), (4000, 4020, 4096, 12, NULL, NULL);
  CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, bytes);
  INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (5000, 5010, 8);
  CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, globalTid, correlationId);
  INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1000, 1030, 2, 83886086, 9);
  CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, domainId, globalTid);
  INSERT INTO NVTX_EVENTS VALUES (1000, 6000, 59, 'forward', NULL, 0, 83886086), (2000, NULL, 60, 'x', 3, 1, 83886086),
    (1000, NULL, 75, 'io', NULL, 1, 83886086), (1500, NULL, 34, 'a mark', NULL, 0, 83886086);
  CREATE TABLE TARGET_INFO_GPU (id, cuDevice, name, computeMajor, computeMinor, smCount);
  INSERT INTO TARGET_INFO_GPU VALUES (0, 1, 'NVIDIA L4', 8, 9, 58);
  CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
  INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', 'alice-desktop');
)";

std::string made_database(const TemporaryFolder& folder, const std::string& sql) {
  std::string path = folder / fmt::format("{}.data", folder.file_count());
  sqlite::Database::create(path, path).execute(sql);
  return path;
}

std::string refusal_of_path(const std::string& path) {
  return error_of([&] { read_profile(path); });
}

void copy_sample(const std::string& name, const std::string& to) {
  std::filesystem::create_directories(std::filesystem::path(to).parent_path());
  std::filesystem::copy(sample_path(name), to);
}

TEST(NsysDatabase, GivesEveryKindOfEvent) {
  const TemporaryFolder folder;
  const Profile profile = read_profile(made_database(folder, kNsysExport));
  const Summary summary = summarize(profile);
  EXPECT_THAT(listed(summary.kernels), ElementsAre("add(float *): 2 in 400"));
  EXPECT_THAT(listed(summary.memory),
              ElementsAre("[CUDA memcpy Host-to-Device]: 1 in 50",
                          "[CUDA memcpy Unified Device-to-Host]: 1 in 20", "[CUDA memset]: 1 in 10"));
  EXPECT_THAT(listed(summary.api), ElementsAre("cudaLaunchKernel: 1 in 30"));
  EXPECT_THAT(listed(summary.ranges), ElementsAre("forward: 1 in 5000", "io:decode: 1 in 4000"));
  EXPECT_THAT(profile.launches, ElementsAre(Launch{{4, 2, 1}, {64, 1, 1}, 16, 128}));
  ASSERT_EQ(profile.events.size(), 8);
  EXPECT_EQ(profile.events[0].start_ns, 100);
  EXPECT_FALSE(profile.events[0].is_in_graph);
  EXPECT_TRUE(profile.events[1].is_in_graph);
  EXPECT_TRUE(profile.events[2].is_pageable);
  EXPECT_EQ(profile.events[3].kind, Kind::Migration);
  const Track& thread = profile.tracks[profile.events[5].track];
  EXPECT_EQ(std::tuple(thread.process, thread.device, thread.stream_or_thread), std::tuple(5, -1, 6));
  EXPECT_EQ(profile.devices.at(0).index, 1);
  EXPECT_EQ(profile.devices.at(0).architecture, 89);
}

TEST(NsysDatabase, MayBeGzippedAndLeavesNoFileBehind) {
  const TemporaryFolder folder;
  const TemporaryFolder scratch;
  const std::string plain = made_database(folder, kNsysExport);
  const Bytes content = read_file(plain);
  write_file(folder / "packed", {gzipped(content.view())});
  write_file(folder / "cut", {gzipped(content.view().substr(0, 5000))});
  const std::string usual = ::testing::TempDir();
  ::setenv("TMPDIR", scratch.path().c_str(), 1);
  EXPECT_EQ(figures_of(read_profile(folder / "packed")), figures_of(read_profile(plain)));
  EXPECT_EQ(refusal_of_path(folder / "cut"),
            fmt::format("cannot read '{}': the file is damaged or cut short", folder / "cut"));
  ::setenv("TMPDIR", usual.c_str(), 1);
  EXPECT_EQ(scratch.file_count(), 0);
  EXPECT_EQ(folder.file_count(), 3);
}

TEST(NsysDatabase, OfAnotherKindIsRefused) {
  const TemporaryFolder folder;
  EXPECT_THAT(refusal_of_path(made_database(folder, "CREATE TABLE t (a)")),
              HasSubstr("neither Ferrule's nor"));
  EXPECT_THAT(refusal_of_path(made_database(folder, "CREATE TABLE StringTable (a)")),
              HasSubstr("nvprof --csv"));
  EXPECT_THAT(refusal_of_path(made_database(folder, "CREATE TABLE StringIds (id, value)")),
              HasSubstr("no CUDA or NVTX"));
  EXPECT_THAT(
      refusal_of_path(made_database(folder, std::string(kNsysExport) + "DELETE FROM StringIds WHERE id = 1")),
      HasSubstr("string 1, which the table StringIds lacks"));
}

TEST(Importing, CopiesNoUserHostOrEnvironment) {
  const TemporaryFolder folder;
  std::vector<std::string> paths = {made_database(folder, kNsysExport)};
  for (const auto& entry : std::filesystem::directory_iterator(sample_path("")))
    paths.push_back(entry.path());
  for (const std::string& path : paths) {
    save(read_profile(path), folder / "saved");
    EXPECT_FALSE(importing::contains(read_file(folder / "saved").view(), "alice")) << path;
  }
}

TEST(Importing, ReadsFerrulesOwnProfilesAlsoGzippedAndInFolders) {
  const TemporaryFolder folder;
  const Profile original = sample("pytorch.json");
  copy_sample("op_statistic.csv", folder / "OPPROF_1/OpBasicInfo.csv");
  save(original, folder / "OPPROF_1/own");
  write_file(folder / "own.gz", {gzipped(read_file(folder / "OPPROF_1/own").view())});
  for (const char* name : {"OPPROF_1/own", "OPPROF_1", "own.gz"}) {
    EXPECT_EQ(figures_of(read_profile(folder / name)), figures_of(original)) << name;
  }
  EXPECT_THAT(refusal_of_path(folder.path()), HasSubstr("are profiles of different runs"));
}

TEST(Folder, JoinsTheFilesOfTrtexec) {
  const TemporaryFolder folder;
  for (const char* name : {"trtexec_profile.json", "trtexec_layer_info.json", "trtexec_times.json",
                           "trtexec_summary.log", "trtexec_layers.log"}) {
    copy_sample(name, folder / name);
  }
  write_file(folder / "notes.txt", {"nothing of note\n"});
  write_file(folder / "net.engine", {repeated("\1\2\3\4", 100)});
  const Profile profile = read_profile(folder.path());
  EXPECT_EQ(kernels_of(profile), kernels_of(sample("trtexec_profile.json")));
  EXPECT_EQ(profile.steps.size(), 2);
  EXPECT_EQ(profile.iterations, 200);
  EXPECT_EQ(profile.devices.size(), 1);
}

TEST(Folder, JoinsTheReportsOfNsys) {
  const TemporaryFolder folder;
  copy_sample("nsys_kernels.csv", folder / "kernels.csv");
  write_file(folder / "size.csv", {"Total (MB),Count,Operation\n2.500,2,[CUDA memset]\n"});
  write_file(folder / "time.csv", {"Total Time (ns),Count,Operation\n70,2,[CUDA memset]\n"});
  write_file(folder / "nvtx.csv", {""});
  const Summary summary = summarize(read_profile(folder.path()));
  EXPECT_EQ(total_ns(summary.kernels), 3'000'000);
  ASSERT_THAT(listed(summary.memory), ElementsAre("[CUDA memset]: 2 in 70"));
  EXPECT_EQ(summary.memory[0].total_bytes, 2.5e6);
}

TEST(Folder, TakesNoIterationsFromAnotherTool) {
  for (const std::string name : {"trtexec_times.json", "trtexec_summary.log"}) {
    const TemporaryFolder folder;
    copy_sample("nsys_kernels.csv", folder / "kernels.csv");
    copy_sample(name, folder / name);
    const Profile profile = read_profile(folder.path());
    EXPECT_EQ(profile.iterations, std::nullopt) << name;
    EXPECT_THAT(profile.iteration_ns, ElementsAre()) << name;
  }
}

TEST(Folder, OfAscendGivesItsMostDetailedFile) {
  const TemporaryFolder folder;
  for (const std::string name : {"op_statistic.csv", "kernel_details.csv"})
    copy_sample(name, folder / ("output/" + name));
  write_file(folder / "output/communication.csv", {"OP Type,Count,Total Time(us)\nhcom_allReduce_,1,5000\n"});
  EXPECT_EQ(read_profile(folder.path()).events.size(), 3);
}

TEST(Folder, OfMsprofOpMayHoldSeveralLaunches) {
  const TemporaryFolder folder;
  for (const std::string launch : {"device0/Matmul/0/", "device0/Matmul/1/"}) {
    for (const std::string group : {"OpBasicInfo", "Memory"}) {
      copy_sample("OPPROF_20250102100000_ABC/" + group + ".csv", folder / (launch + group + "_20250102.csv"));
    }
  }
  const Profile profile = read_profile(folder.path());
  EXPECT_THAT(kernels_of(profile), ElementsAre("MatmulCustom_0: 2 in 85000"));
  ASSERT_EQ(profile.counters.size(), 2);
  EXPECT_EQ(profile.counters[1].metrics.at(0).group, "Memory");
}

TEST(Folder, OfSeveralRunsOrNoneIsRefused) {
  const TemporaryFolder folder;
  EXPECT_THAT(refusal_of_path(folder.path()), HasSubstr("no file in it is a profile"));
  copy_sample("nsys_kernels.csv", folder / "a");
  copy_sample("nvprof_summary.csv", folder / "b");
  EXPECT_THAT(refusal_of_path(folder.path()), HasSubstr("/b' are profiles of different runs"));
  write_file(folder / "b", {"Name,Time (us)\na,-1\n"});
  EXPECT_THAT(refusal_of_path(folder.path()), HasSubstr("/b': line 2"));
}

TEST(Importing, SaysWhatAFileIsInstead) {
  EXPECT_EQ(refusal_of_path("/no/such"), "cannot read '/no/such': No such file or directory");
  EXPECT_THAT(refusal(""), HasSubstr("it is empty"));
  EXPECT_THAT(refusal("Dear all,\nit is slow.\n"), HasSubstr("no known format"));
  EXPECT_THAT(refusal("NVIDIA Tegra Profiler Report"), HasSubstr("nsys export"));
  EXPECT_THAT(refusal("PK\3\4"), HasSubstr("save it as CSV"));
  EXPECT_THAT(refusal(R"({"traceEvents": []})"), HasSubstr("holds no kernels"));
  std::string packed = gzipped(sample_text("pytorch.json"));
  EXPECT_THAT(refusal(gzipped(packed)), HasSubstr("gzipped twice"));
  EXPECT_THAT(refusal(packed.substr(0, packed.size() - 3)), HasSubstr("gzip data is cut off"));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(refusal(packed), HasSubstr("gzip data is damaged"));
}

TEST(Limits, RefuseWhatIsPastThem) {
  // Joined members make a bomb of a GiB without packing as much.
  const std::string rows = gzipped(repeated("a,1\n", 1 << 18));
  EXPECT_THAT(refusal(gzipped("Name,Time (us)\n") + repeated(rows, 1000)),
              HasSubstr("over 200 times its size"));
  EXPECT_THAT(refusal("\n" + std::string(importing::kLongestText + 1, 'x')),
              HasSubstr("line 2: it is longer than the limit"));
  EXPECT_THAT(refusal(R"([{"ph":"X","name":")" + std::string(3 * importing::kLongestText, 'x')),
              HasSubstr("a value is longer"));
  EXPECT_THAT(refusal(std::string(importing::kMostLogLines + 1, '\n')),
              HasSubstr("text that is in no table"));
  EXPECT_THAT(refusal("Name,Time (s)\na,3e9\nb,3e9\n"), HasSubstr("over a century"));
  EXPECT_THAT(refusal(R"({"a":)" + std::string(100'000, '[') + R"("traceEvents")"), HasSubstr("ends before"));

  const TemporaryFolder folder;
  write_file(folder / "sparse", {"x"});
  std::filesystem::resize_file(folder / "sparse", importing::kMostInputBytes + 1);
  EXPECT_THAT(refusal_of_path(folder / "sparse"), HasSubstr("larger than the limit of 8.0 GiB"));
}

TEST(Limits, CountTheMemoryOfTheProfile) {
  importing::Builder builder;
  EXPECT_THAT(error_of([&] { builder.reserve_events(30'000'000); }), HasSubstr("limit of 1.0 GiB of memory"));
}

}  // namespace
}  // namespace ferrule::profile
