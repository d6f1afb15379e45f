#include "support/cache_folder.h"

#include <gmock/gmock.h>

#include <thread>

#include "helpers/error_of.h"
#include "helpers/temporary_folder.h"
#include "support/disk_cache.h"
#include "support/files.h"
#include "support/hash.h"

namespace ferrule {
namespace {

constexpr int64_t kBlock = 4096;

class CacheFolder : public ::testing::Test {
 protected:
  void SetUp() override { ::setenv("FERRULE_CACHE_DIR", folder_.path().c_str(), 1); }
  void TearDown() override {
    ::unsetenv("FERRULE_CACHE_DIR");
    ::unsetenv("FERRULE_CACHE_SIZE");
  }

  static void set_limit(const char* text) { ::setenv("FERRULE_CACHE_SIZE", text, 1); }

  const TemporaryFolder folder_;
  const DiskCache cache_{folder_.path()};
};

TEST_F(CacheFolder, TheLeastRecentlyUsedEntriesGoFirst) {
  auto time = std::filesystem::file_time_type::clock::now() - std::chrono::hours(10);
  for (const char* key : {"a", "b", "c", "d"}) {
    cache_.insert(key, "value");
    std::filesystem::last_write_time(folder_ / digest(key).hex(), time += std::chrono::hours(1));
  }
  EXPECT_EQ(cache_.find("a"), "value");
  EXPECT_EQ(trim_cache(folder_.path(), 2 * kBlock).entries, 2);
  for (const char* key : {"a", "d"}) EXPECT_EQ(cache_.find(key), "value");
  for (const char* key : {"b", "c"}) EXPECT_EQ(cache_.find(key), std::nullopt);
}

TEST_F(CacheFolder, RacingWritersStayWithinTheLimitAndReadRightValues) {
  set_limit("256K");
  {
    std::vector<std::jthread> writers;
    for (int writer = 0; writer < 4; ++writer) {
      writers.emplace_back([&, writer] {
        for (int i = 0; i < 100; ++i) {
          const std::string key = std::to_string(i + 30 * writer);
          EXPECT_EQ(cache_.insert(key, key + "!"), key + "!");
          EXPECT_EQ(cache_.find(key).value_or(key + "!"), key + "!");
        }
      });
    }
  }
  EXPECT_THAT(cache_usage(folder_.path()).bytes,
              ::testing::AllOf(::testing::Ge(60 * kBlock), ::testing::Le(64 * kBlock)));
}

TEST_F(CacheFolder, AFolderThatTheCallerNamesHasNoLimit) {
  set_limit("4K");
  for (const char* key : {"a", "b", "c"}) DiskCache(folder_ / "named").insert(key, "value");
  EXPECT_EQ(cache_usage(folder_ / "named").entries, 3);
}

TEST_F(CacheFolder, OnlyEntriesAreCountedAndRemoved) {
  cache_.insert("key", "value");
  DiskCache(folder_ / "inner").insert("linked", "value");
  const std::string linked = digest("linked").hex();
  std::filesystem::create_symlink("inner/" + linked, folder_ / linked);
  write_file(folder_ / "notes.txt", {"mine"});
  write_file(folder_ / std::string(32, 'a'), {std::string(100, 'b')});
  write_file(folder_ / std::string(32, 'b'), {std::string(32, 'b'), "\n"});
  make_folders(folder_ / std::string(32, 'c'));

  const int64_t before = folder_.file_count();
  EXPECT_EQ(cache_usage(folder_.path()).entries, 1);
  EXPECT_EQ(trim_cache(folder_.path(), 0).bytes, kBlock);
  EXPECT_EQ(folder_.file_count(), before - 1);
  EXPECT_EQ(cache_.find("key"), std::nullopt);
  EXPECT_EQ(cache_usage(folder_ / "inner").entries, 1);
}

TEST_F(CacheFolder, TheLimitIsASizeWithAUnit) {
  for (const auto& [text, mebibytes] : std::vector<std::pair<const char*, int64_t>>{
           {"", 2048}, {"500M", 500}, {"1.5GiB", 1536}, {"2 gb", 2048}, {"1024k", 1}, {"0M", 0}}) {
    set_limit(text);
    EXPECT_EQ(cache_size_limit(), mebibytes << 20) << text;
  }
  for (const char* text : {"500", "-1G", "G", "1,5G", "infG", "nanG", "1e30T", "5GG"}) {
    set_limit(text);
    EXPECT_THAT(error_of(default_cache_folder), ::testing::HasSubstr("FERRULE_CACHE_SIZE is")) << text;
  }
}

}  // namespace
}  // namespace ferrule
