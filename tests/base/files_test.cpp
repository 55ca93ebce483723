#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/disk_cache.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "support/failure.h"

namespace cam::test {
namespace {

namespace fs = std::filesystem;

class Files : public testing::Test {
 protected:
  void SetUp() override {
    folder = (fs::temp_directory_path() / "camshaft-XXXXXX").string();
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    path = folder + "/file";
    setenv("CAMSHAFT_CACHE_DIR", folder.c_str(), 1);
  }
  void TearDown() override { fs::remove_all(folder); }
  int64_t file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  std::string folder, path;
};

TEST_F(Files, WritingReplacesTheContentsAndKeepsLinksAndPermissions) {
  write_file_atomically(path, {"old"});
  const Bytes mapped = map_file(path);
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink(path, folder + "/link");
  write_file_atomically(folder + "/link", {"ne", "", "w"});
  EXPECT_EQ(map_file(path).text(), "new");
  EXPECT_EQ(mapped.text(), "old");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Files, AWriterKilledHalfwayLeavesOnlyTheOldFile) {
  write_file_atomically(path, {"old"});
  const auto write_too_much = [&] {
    const rlimit none{0, 0};
    const rlimit small{1000, 1000};
    setrlimit(RLIMIT_CORE, &none);
    setrlimit(RLIMIT_FSIZE, &small);
    write_file_atomically(path, {std::string(5000, 'x')});
  };
  EXPECT_EXIT(write_too_much(), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(map_file(path).text(), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, FailuresNameThePath) {
  EXPECT_TRUE(fails_with([&] { map_file(path); }, {path, "No such file"}));
  EXPECT_TRUE(fails_with([&] { map_file(folder); }, {folder, "directory"}));
  EXPECT_TRUE(fails_with([&] { write_file_atomically(path + "/below", {"x"}); }, {"cannot write", "/below"}));
}

TEST_F(Files, ADamagedCacheEntryIsAMiss) {
  const DiskCache cache("section", 1 << 20);
  cache.put("key", "value");
  EXPECT_EQ(cache.get("key"), "value");
  EXPECT_FALSE(cache.get("other"));
  const std::string entry = folder + "/section/" + digest("key");
  const std::string whole(map_file(entry).text());
  for (const std::string& damaged : {whole.substr(0, 3), whole.substr(0, 18), whole + "x", "x" + whole.substr(1)}) {
    write_file_atomically(entry, {damaged});
    EXPECT_FALSE(cache.get("key"));
  }
}

TEST_F(Files, TheCacheStaysInItsLimitUnderManyWriters) {
  const DiskCache cache("section", 10'000);
  parallel_for(200, 8, [&](int64_t i) {
    const std::string value(500, static_cast<char>('a' + i % 50));
    cache.put(str("{}", i % 50), value);
    EXPECT_EQ(cache.get(str("{}", i % 50)).value_or(value), value);
  });
  int64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder + "/section"))
    bytes += static_cast<int64_t>(entry.file_size());
  EXPECT_LE(bytes, 10'000);
  EXPECT_GT(bytes, 0);
}

TEST_F(Files, ACacheThatCannotBeWrittenOnlyMisses) {
  write_file_atomically(path, {"in the way"});
  const DiskCache cache("file", 1 << 20);
  cache.put("key", "value");
  EXPECT_FALSE(cache.get("key"));
}

TEST(ParallelFor, DoesAllTheWorkAndReportsTheLowestFailure) {
  std::atomic<int64_t> sum = 0;
  parallel_for(100, 4, [&](int64_t i) { sum += i; });
  EXPECT_EQ(sum, 4950);
  const auto fail_late = [](int64_t i) {
    if (i >= 7) fail(ErrorKind::kInternal, "item {}.", i);
  };
  EXPECT_TRUE(fails_with([&] { parallel_for(100, 4, fail_late); }, {"item 7."}));
}

}  // namespace
}  // namespace cam::test
