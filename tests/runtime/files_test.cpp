// Atomic files, and the disk cache that stands on them.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "runtime/base/disk_cache.h"
#include "runtime/base/error.h"
#include "runtime/base/file.h"
#include "runtime/base/hash.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// The cache lies in a fresh folder.
class Files : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder);
    move_cache(folder);
  }
  void TearDown() override {
    move_cache(usual_);
    fs::remove_all(folder);
  }

  static void move_cache(const fs::path& to) { setenv("NETLAP_CACHE_DIR", to.c_str(), 1); }
  int64_t entries() const { return std::distance(fs::directory_iterator(folder), {}); }

  const fs::path folder = DiskCache::root() + "/files and földers";
  const fs::path file = folder / "file";

 private:
  const std::string usual_ = DiskCache::root();
};

TEST_F(Files, ReplacingKeepsLinksAndPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  const std::string binary("a\0\r\nb", 5);
  write_file(file, "a longer old content");
  fs::permissions(file, kPrivate);
  fs::create_symlink(file, folder / "link");
  write_file(folder / "link", binary);
  EXPECT_EQ(read_file(file), binary);
  EXPECT_EQ(fs::status(file).permissions(), kPrivate);
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(entries(), 2);
}

TEST_F(Files, ALinkToNothingGetsItsFile) {
  fs::create_symlink("file", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(read_file(file), "new");
}

TEST_F(Files, AReadOnlyFileIsLeftAlone) {
  write_file(file, "old");
  fs::permissions(file, fs::perms::owner_read);
  if (access(file.c_str(), W_OK) == 0) GTEST_SKIP() << "root may write to any file";
  EXPECT_THROW(check_writable(file), InputError);
  EXPECT_THROW(write_file(file, "new"), InputError);
  EXPECT_EQ(read_file(file), "old");
}

TEST_F(Files, AWriteThatRunsOutOfRoomLeavesTheOldContent) {
  write_file(file, "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  const auto write_too_much = [&] {
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    const std::shared_ptr<void> restore(nullptr, [&](void*) {
      setrlimit(RLIMIT_FSIZE, &usual);
      std::signal(SIGXFSZ, handler);
    });
    setrlimit(RLIMIT_FSIZE, &small);
    write_file(file, std::string(1000, 'x'));
  };
  EXPECT_THAT(write_too_much, ThrowsMessage<InputError>(HasSubstr(file.string())));
  EXPECT_EQ(read_file(file), "old");
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, ABadPathIsReportedBeforeTheWork) {
  write_file(file, "");
  const std::vector<std::pair<fs::path, std::string>> table = {
      {folder / "missing" / "x", "No such file"},
      {file / "x", "Not a directory"},
      {folder, "Is a directory"},
      {folder / std::string(300, 'x'), "too long"},
      {"", "not the name of a file"},
  };
  for (const auto& row : table) {
    EXPECT_THAT([&] { check_writable(row.first); },
                ThrowsMessage<InputError>(HasSubstr(row.second)));
    EXPECT_THROW(read_file(row.first), InputError);
  }
  check_writable(folder / "new");
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, ACacheEntryThatIsDamagedOrOfAnotherVersionIsAbsent) {
  const DiskCache cache("section");
  const fs::path entry = folder / "section" / digest("key");
  const std::string value = "two\nlines";
  // Version 1, written out, so that a change of format cannot go unnoticed.
  const std::string rest = " " + digest("key") + " " + digest(value) + "\n" + value;
  const std::string whole = "netlap-cache 1" + rest;
  EXPECT_EQ(cache.load("key"), std::nullopt);
  cache.store("other", value);
  for (const std::string& bad :
       {std::string(), whole.substr(0, 20), whole.substr(0, whole.size() - 1), whole + "x",
        "netlap-cache 2" + rest, read_file(folder / "section" / digest("other"))}) {
    write_file(entry, bad);
    EXPECT_EQ(cache.load("key"), std::nullopt) << bad;
    cache.store("key", value);
    EXPECT_EQ(cache.load("key"), value);
  }
  EXPECT_EQ(read_file(entry), whole);
}

TEST_F(Files, ACacheThatIsOffOrCannotBeWrittenHoldsNothing) {
  write_file(file, "not a folder");
  for (const fs::path& root : {fs::path(), file}) {
    move_cache(root);
    DiskCache("section").store("key", "value");
    EXPECT_EQ(DiskCache("section").load("key"), std::nullopt);
  }
  EXPECT_EQ(read_file(file), "not a folder");
}

TEST_F(Files, TwoWritersOfOneCacheEntryNeverMix) {
  const auto write_and_read = [](char letter) {
    const DiskCache cache("section");
    for (int i = 0; i < 20; ++i) {
      cache.store("key", std::string(50000, letter));
      const std::string found = cache.load("key").value_or("");
      EXPECT_TRUE(found == std::string(50000, 'a') || found == std::string(50000, 'b'));
    }
  };
  const std::jthread other(write_and_read, 'a');
  write_and_read('b');
}

}  // namespace
}  // namespace netlap
