#include "runtime/engine_file.h"

#include <gmock/gmock.h>

#include "helpers/error_of.h"
#include "helpers/temporary_folder.h"
#include "runtime/container.h"
#include "runtime/manifest.h"
#include "support/files.h"

namespace ferrule::runtime {
namespace {

using ::testing::HasSubstr;

const std::string kAwkwardName("a\0\xff\n\"ü", 7);

Expr sample_blocks() {
  const Expr n = symbol(0, {1, 64});
  const Expr scaled = cast(cast(n, DType::F32) * constant(DType::F32, 0.1), DType::I64);
  return select(less(n, 8), ceil_div(n * 49, 128), maximum(scaled, floor_mod(n, 5)));
}

EngineFile sample_engine() {
  const Expr n = symbol(0, {1, 64});
  Plan plan;
  plan.architecture = 90;
  plan.schedule.symbols = {{"n", {1, 64}, 8}};
  plan.schedule.tensors = {{kAwkwardName, DType::F32, {n, 4}}, {"y", DType::F16, {n, 4}}};
  plan.schedule.main = {{0}, {{Require{less(n, 60), "too many: {}", {n}}}, {RunSegment{0}, {0}, {1}}}, {1}};
  Launch launch;
  launch.when = boolean(true);
  launch.blocks = sample_blocks();
  launch.threads = 128;
  launch.arguments = {Address{0, n * 4}, Integer{n, 8}, FailureFlag{},
                      TensorMap{{1, 0}, DType::F16, false, {4, n}, {8}, {4, 64}}};
  PlannedSegment segment;
  segment.memory.buffers = {{"x", DType::F32, {n, 4}, {}, Place::Input, 0},
                            {"y", DType::F16, {n, 4}, {1, 0}, Place::Output, 0}};
  segment.steps = {{{"step", {"node"}, "map", n, n * 24, {1}}, {launch}}};
  plan.segments = {segment};
  plan.binaries = {{"kernel", Bytes::own("code")}};
  plan.constants = {Bytes::own(""), Bytes::own(std::string(300, 'w'))};
  BuildOptions options{.target = "sm_90",
                       .precision = "fp16",
                       .max_shapes = {{kAwkwardName, {64, 4}}},
                       .keep_fp32 = {"*"},
                       .emulate = true};
  return {"m.onnx",
          Bytes::own("model"),
          {{"weights/w.bin", Bytes::own("data")}},
          options,
          std::make_shared<Plan>(plan)};
}

std::string joined(const std::vector<Bytes>& pieces) {
  std::string bytes;
  for (const Bytes& piece : pieces) bytes += piece.view();
  return bytes;
}

std::string file_of(const EngineFile& engine) { return joined(pack_blobs(to_blobs(engine))); }

std::string failure_to_decode(const std::string& bytes) {
  return error_of([&] { decode_engine_file(Bytes::own(bytes), "m.engine"); });
}

/// With right checksums, as a faulty writer would make it.
std::string file_with_edit(const std::string& from, const std::string& to) {
  std::vector<Bytes> blobs = to_blobs(sample_engine());
  std::string manifest(blobs[0].view());
  blobs[0] = Bytes::own(manifest.replace(manifest.find(from), from.size(), to));
  return joined(pack_blobs(blobs));
}

TEST(EngineFile, KeepsEverythingAndGivesTheSameBytesAgain) {
  const TemporaryFolder folder;
  const EngineFile original = sample_engine();
  write_engine_file(folder / "m.engine", original);
  const Bytes file = read_file(folder / "m.engine");
  const EngineFile loaded = decode_engine_file(file, "m.engine");
  EXPECT_TRUE(loaded.options == original.options);
  EXPECT_EQ(loaded.model.view(), "model");
  EXPECT_EQ(loaded.external_files.at("weights/w.bin").view(), "data");
  EXPECT_EQ(loaded.plan->schedule.tensors[0].name, kAwkwardName);
  EXPECT_TRUE(loaded.plan->segments[0].steps[0].variants[0].blocks == sample_blocks());
  EXPECT_EQ((loaded.plan->constants[1].data.get() - file.data.get()) % 256, 0);
  EXPECT_TRUE(file_of(loaded) == file.view());
}

TEST(EngineFile, RefusesEveryAlteredByteAndEveryCut) {
  const std::string whole = file_of(sample_engine());
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string altered = whole;
    altered[at] ^= 1;
    ASSERT_THAT(failure_to_decode(altered), ::testing::StartsWith("'m.engine' ")) << at;
    ASSERT_THAT(failure_to_decode(whole.substr(0, at)), HasSubstr(at == 0 ? "is empty" : "is cut off")) << at;
  }
  EXPECT_THAT(failure_to_decode(whole + '\0'), HasSubstr("is damaged"));
}

TEST(EngineFile, ChecksEveryPieceOfALargeBlob) {
  EngineFile engine = sample_engine();
  engine.model = Bytes::own(std::string(9 << 20, 'm'));
  std::string bytes = file_of(engine);
  EXPECT_EQ(failure_to_decode(bytes), "(no error)");
  bytes[bytes.rfind("mmmm")] = 'n';
  EXPECT_THAT(failure_to_decode(bytes), HasSubstr("blob 2 of 6 was altered"));
}

TEST(EngineFile, RefusesAManifestThatPointsOutside) {
  const auto failure_with = [](const std::string& from, const std::string& to) {
    return failure_to_decode(file_with_edit(from, to));
  };
  EXPECT_THAT(failure_with("\"binary\":0", "\"binary\":1"), HasSubstr("has no binary 1"));
  EXPECT_THAT(failure_with("\"segment\":0", "\"segment\":-1"), HasSubstr("has no segment -1"));
  EXPECT_THAT(failure_with("\"model\":1", "\"model\":99"), HasSubstr("there is no blob 99"));
  EXPECT_THAT(failure_with("\"int64\",0,1,64", "\"int64\",1,1,64"), HasSubstr("there is no symbol 1"));
  EXPECT_THAT(failure_with("\"layout\":[1,0]", "\"layout\":[1,1]"), HasSubstr("a layout orders every axis"));
  EXPECT_THAT(failure_with("\"threads\":128", "\"threads\":4294967424"), HasSubstr("out of range"));
  EXPECT_THAT(failure_with("\"threads\"", "\"thread\""), HasSubstr("invalid manifest"));
}

TEST(EngineFile, APlanOfAnotherVersionLeavesTheModelToRebuildFrom) {
  const EngineFile engine =
      decode_engine_file(Bytes::own(file_with_edit("\"plan_version\":", "\"plan_version\":9")), "m.engine");
  EXPECT_EQ(engine.plan, nullptr);
  EXPECT_EQ(engine.model.view(), "model");
}

}  // namespace
}  // namespace ferrule::runtime
