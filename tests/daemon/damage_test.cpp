#include <fstream>

#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

namespace fs = std::filesystem;
using enum TuneMode;
using testing::IsEmpty;

constexpr int kEntries = 60;

void flip(const fs::path& path, uintmax_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(byte ^ 2));
}

/// A store with two thirds of its entries in a table, and the rest in the log.
class DamageTest : public DaemonTest {
 protected:
  DamageTest() {
    for (int batch = 1; batch <= kEntries; ++batch) {
      plans[batch] = put(batch, fmt::format("code {}", batch));
      if (batch == 2 * kEntries / 3) restart();
    }
  }

  /// Returns the plan's id.
  std::string put(int batch, const std::string& code) {
    const Target target = request(batch, off).target;
    const CachedPtr old = entry(batch);
    const Artifact artifact = cache::artifact_for(target.workload, target.device, code);
    return daemon->catalog().admit({target, artifact, {}, old ? old->plan_id : ""})->plan_id;
  }

  void stop() {
    daemon.reset();
    database.reset();
  }

  fs::path largest(std::string_view extension) const {
    fs::path found;
    for (const fs::path& file : fs::directory_iterator(folder.path() / "rocksdb")) {
      if (file.extension() == extension && (found.empty() || file_size(file) > file_size(found)))
        found = file;
    }
    return found;
  }

  /// Counts the entries that are left, each of which must be as it was stored.
  int survivors() {
    int count = 0;
    for (const auto& [batch, plan] : plans) {
      const CachedPtr cached = entry(batch);
      if (!cached) continue;
      EXPECT_EQ(cached->plan_id, plan);
      EXPECT_TRUE(daemon->catalog().artifact(cached->entry));
      EXPECT_TRUE(daemon->catalog().store().plan(plan));
      ++count;
    }
    EXPECT_EQ(daemon->catalog().store().totals().entries, count);
    return count;
  }

  Upkeep::Findings scrub() { return daemon->upkeep().scrub({}); }

  std::map<int, std::string> plans;
};

TEST_F(DamageTest, NoFlippedByteAndNoLostFileKeepsItFromStartingOrGivesAWrongAnswer) {
  stop();
  const cache::TemporaryFolder sound;
  fs::copy(folder.path(), sound.path(), fs::copy_options::recursive);
  const auto survive = [&](const auto& damage) {
    stop();
    fs::remove_all(folder.path());
    fs::copy(sound.path(), folder.path(), fs::copy_options::recursive);
    damage();
    restart();
    scrub();
    EXPECT_THAT(daemon->trouble(), IsEmpty());
    survivors();
    EXPECT_TRUE(ask(kEntries + 1, off).cached);
  };
  for (const fs::path& file : fs::recursive_directory_iterator(sound.path())) {
    if (!is_regular_file(file)) continue;
    const fs::path victim = folder.path() / relative(file, sound.path());
    SCOPED_TRACE(victim);
    survive([&] { fs::remove(victim); });
    const uintmax_t size = file_size(file);
    for (const uintmax_t offset : std::set<uintmax_t>{0, size / 2, size - 1}) {
      if (offset < size) survive([&] { flip(victim, offset); });
    }
  }
}

TEST_F(DamageTest, ALostManifestLosesNoEntryAndBringsBackNoOlderOrDeletedOne) {
  plans[1] = put(1, "later, in a second table");
  daemon->catalog().remove(entry(2)->entry.key);
  restart();
  plans[3] = put(3, "later, in the log");
  daemon->catalog().set_pinned(entry(4)->entry.key, true);
  stop();
  std::string manifest;
  std::ifstream(folder.path() / "rocksdb/CURRENT") >> manifest;
  ASSERT_TRUE(fs::remove(folder.path() / "rocksdb" / manifest));
  restart();
  EXPECT_EQ(survivors(), kEntries - 1);
  EXPECT_FALSE(entry(2));
  EXPECT_TRUE(entry(4)->entry.pinned);
  EXPECT_FALSE(entry(4)->state.received);
  EXPECT_EQ(ask(kEntries + 1, off).origin, Origin::adapted);
}

TEST_F(DamageTest, ADiscardedPlanThatARepairBringsBackIsNotServed) {
  const std::string wrong = put(1, "wrong");
  restart();
  daemon->catalog().discard(entry(1)->entry.key);
  stop();
  fs::remove(folder.path() / "rocksdb/CURRENT");
  restart();
  ASSERT_EQ(entry(1)->plan_id, wrong);
  EXPECT_NE(ask(1, off).cached->plan_id, wrong);
}

TEST_F(DamageTest, AScrubFindsAFlippedByteAndKeepsTheRestOfItsTable) {
  EXPECT_FALSE(scrub().repaired);
  const fs::path table = largest(".sst");
  flip(table, file_size(table) / 5);
  scrub();
  EXPECT_TRUE(exists(folder.path() / "damaged" / table.filename()));
  EXPECT_GE(survivors(), kEntries - 10);
  EXPECT_FALSE(scrub().repaired);
}

TEST_F(DamageTest, DamageThatAReadMeetsIsRepairedUnasked) {
  stop();
  const fs::path table = largest(".sst");
  flip(table, 100);
  restart();
  for (int batch = 1; batch <= kEntries; ++batch) daemon->catalog().artifact(ask(batch, off).cached->entry);
  EXPECT_TRUE(eventually([&] { return exists(folder.path() / "damaged" / table.filename()); }));
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty(); }));
}

TEST_F(DamageTest, TasksThatWaitForARepairDoNotCountAsAHang) {
  stop();
  flip(largest(".sst"), 100);
  restart();
  std::atomic<bool> stuck = true;
  std::atomic<int> signs_of_life = 0;
  const auto probe = [&] { daemon->probe([&] { ++signs_of_life; }); };
  {
    const cache::Database::Cursor holds_up_the_repair(*database, "totals");
    for (int i = 0; i < 64; ++i) daemon->io_pool().post([&] { stuck.wait(true); });
    probe();
    EXPECT_EQ(signs_of_life, 0);
    for (cache::Database::Cursor rows(*database, ""); rows.valid();) rows.next();
    EXPECT_TRUE(eventually([&] {
      probe();
      return signs_of_life > 0;
    }));
  }
  stuck = false;
  stuck.notify_all();
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty() && !database->is_being_repaired(); }));
  daemon.reset();
}

TEST_F(DamageTest, ARepairWaitsForOneThatIsPuttingTheRowsInOrder) {
  stop();
  flip(largest(".sst"), 100);
  TaskPool io_pool(1);
  CachedStore entries(database.emplace(folder.path()), io_pool, std::nullopt);
  Upkeep upkeep(entries, *database);
  database->scrub();
  ASSERT_TRUE(database->is_damaged());
  std::atomic<bool> ordering = false;
  const std::jthread other([&] {
    database->repair([&] {
      ordering = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    });
  });
  ASSERT_TRUE(eventually([&] { return ordering.load(); }));
  upkeep.repair();
  EXPECT_FALSE(database->is_being_repaired());
}

TEST_F(DamageTest, AFlippedByteInTheLogDoesNotCostTheWritesLongAfterIt) {
  stop();
  flip(largest(".log"), 100);
  restart();
  EXPECT_LT(survivors(), kEntries);
  EXPECT_TRUE(entry(1));
  EXPECT_TRUE(entry(kEntries));
}

TEST_F(DamageTest, ARepairThatWasBrokenOffGoesOnAtTheNextStart) {
  stop();
  fs::remove(folder.path() / "rocksdb/CURRENT");
  EXPECT_FALSE(database.emplace(folder.path()).repair([] { throw std::runtime_error("as if killed"); }));
  EXPECT_FALSE(database->get("totals"));
  restart();
  EXPECT_EQ(survivors(), kEntries);
}

TEST_F(DamageTest, AScrubDropsAnEntryWhoseBinaryPassesRocksDBsChecksButNotItsDigest) {
  cache::Batch batch;
  batch.put("binary/" + sha256("code 7"), "c0de 7");
  database->write(batch);
  const Upkeep::Findings findings = scrub();
  EXPECT_EQ(findings.dropped, 1);
  EXPECT_EQ(findings.kept, kEntries - 1);
  EXPECT_FALSE(entry(7));
}

}  // namespace
}  // namespace kernmill::daemon
