// The files under a Database: their format, and what happens when they go.

#include "cache/database.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <regex>
#include <sstream>

#include <gmock/gmock.h>

#include "core/error.hpp"
#include "tests/cache/samples.hpp"

namespace kernmill::cache {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string contents(const fs::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

/// A closed store with one table.
class DatabaseFiles : public testing::Test {
 protected:
  static constexpr size_t kFormatFromEnd = 12;

  DatabaseFiles() {
    Database database(folder.path());
    database.write(one_row());
    database.scrub();
  }

  static Batch one_row() {
    Batch batch;
    batch.put("row", "value");
    return batch;
  }

  std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> found;
    for (const fs::path& file : fs::recursive_directory_iterator(folder.path())) {
      found[file] = is_regular_file(file) ? contents(file) : "";
    }
    return found;
  }

  fs::path latest(const std::string& pattern) const {
    fs::path found;
    for (const auto& [file, bytes] : files()) {
      if (std::regex_match(file.filename().string(), std::regex(pattern))) found = file;
    }
    return found;
  }

  void expect_refusal(const std::string& evidence) {
    const auto before = contents(latest(".*sst"));
    EXPECT_THAT([&] { const Database database(folder.path()); },
                ThrowsMessage<Error>(AllOf(HasSubstr("a newer RocksDB"), HasSubstr(evidence))));
    EXPECT_EQ(contents(folder.path() / "rocksdb" / latest(".*sst").filename()), before);
  }

  TemporaryFolder folder;
};

TEST_F(DatabaseFiles, AreInTheFormatOfRocksDB7) {
  const std::string table = contents(latest(".*sst"));
  EXPECT_EQ(table.substr(table.size() - kFormatFromEnd, 4), std::string("\5\0\0\0", 4));
  EXPECT_THAT(contents(latest("OPTIONS-[0-9]+")),
              AllOf(HasSubstr(" format_version=5\n"), HasSubstr(" checksum=kXXH3\n"),
                    HasSubstr(" index_type=kBinarySearch\n"), HasSubstr(" compression=kLZ4Compression\n"),
                    HasSubstr(" wal_compression=kNoCompression\n")));
}

TEST_F(DatabaseFiles, ATableOfALaterFormatIsRefusedAndLeftAlone) {
  std::string table = contents(latest(".*sst"));
  table[table.size() - kFormatFromEnd] = 40;
  std::ofstream(latest(".*sst"), std::ios::binary) << table;
  const auto before = files();
  expect_refusal("has format_version 40");
  EXPECT_EQ(files(), before);
}

TEST_F(DatabaseFiles, ALaterVersionsStoreIsRefusedOnlyIfItCannotBeRead) {
  const auto mark_as_later = [&] {
    const fs::path options = latest("OPTIONS-[0-9]+");
    const std::string text =
        std::regex_replace(contents(options), std::regex("rocksdb_version=.*"), "rocksdb_version=100.1.0");
    std::ofstream(options) << text;
  };
  mark_as_later();
  EXPECT_EQ(Database(folder.path()).get("row"), "value");
  mark_as_later();
  std::ofstream(latest("MANIFEST-.*")) << std::string(100, 'x');
  expect_refusal("100.1.0");
}

TEST_F(DatabaseFiles, AFolderOfOtherFilesIsRefusedAndLeftAlone) {
  fs::remove_all(folder.path() / "rocksdb");
  std::ofstream(folder.path() / "format") << "A4, portrait";
  const auto before = files();
  EXPECT_THAT([&] { const Database database(folder.path()); },
              ThrowsMessage<Error>(HasSubstr("not Kernmill's")));
  EXPECT_EQ(files(), before);
}

TEST_F(DatabaseFiles, OnceRemovedTheyTakeNoWriteThatMustLast) {
  Database database(folder.path());
  fs::remove_all(folder.path());
  EXPECT_THAT([&] { database.write(one_row(), Durability::synced); },
              ThrowsMessage<Error>(HasSubstr("were removed")));
  EXPECT_THAT(database.trouble(), HasSubstr("were removed"));
}

TEST_F(DatabaseFiles, AnotherDaemonsInTheirPlaceAreLeftAlone) {
  const TemporaryFolder elsewhere;
  std::optional<Database> database(std::in_place, folder.path());
  fs::remove_all(folder.path());
  {
    Database other(elsewhere.path());
    for (int table = 0; table < 3; ++table) {
      other.write(one_row());
      other.scrub();
    }
  }
  fs::rename(elsewhere.path(), folder.path());
  const auto before = files();
  EXPECT_TRUE(database->is_damaged());
  database.reset();
  EXPECT_EQ(files(), before);
}

TEST_F(DatabaseFiles, ARowThatTheMachineFailsToReadIsNotAbsent) {
  const fs::path table = fs::canonical(latest(R"(.*\.sst)"));
  const Database database(folder.path());
  int descriptor = -1;
  for (const fs::path& link : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::read_symlink(link, closed) == table) descriptor = std::stoi(link.filename());
  }
  ASSERT_GE(descriptor, 0);
  const int sound = dup(descriptor);
  const int unreadable = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(unreadable, descriptor);
  EXPECT_THAT([&] { database.get("row"); }, ThrowsMessage<Error>(HasSubstr("cannot be read")));
  dup2(sound, descriptor);
  EXPECT_EQ(database.get("row"), "value");
  close(sound);
  close(unreadable);
}

}  // namespace
}  // namespace kernmill::cache
