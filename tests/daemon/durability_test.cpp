// What is kept through a power cut, a folder that is removed, and a clock that steps back.

#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/sharing/bundles.hpp"
#include "tests/daemon/daemon_fixture.hpp"

namespace {

thread_local int syncs = 0;

}  // namespace

/// Takes the place of the C library's, which is how RocksDB syncs its log.
extern "C" int fdatasync(int descriptor) {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  ++syncs;
  return static_cast<int>(syscall(SYS_fdatasync, descriptor));
}

namespace kernmill::daemon {
namespace {

namespace fs = std::filesystem;
using enum TuneMode;
using testing::HasSubstr;

using Durability = DaemonTest;

TEST_F(Durability, WhatNoCompileBringsBackIsSyncedBeforeItIsAnswered) {
  Machine builder;
  const std::string key = builder.ask(1, off).cached->entry.key;
  const std::string bundle = export_bundle(*builder.daemon, {});
  const auto is_synced = [](const auto& change) {
    syncs = 0;
    change();
    return syncs > 0;
  };
  Catalog& catalog = daemon->catalog();
  EXPECT_TRUE(is_synced([&] { import_bundle(*daemon, bundle); }));
  EXPECT_TRUE(is_synced([&] { catalog.set_pinned(key, true); }));
  EXPECT_TRUE(is_synced([&] { catalog.set_pinned(key, false); }));
  EXPECT_TRUE(is_synced([&] { catalog.remove(key); }));
  EXPECT_TRUE(is_synced([&] { restore_bundle(*daemon, bundle); }));
  const Target target = request(2, off).target;
  EXPECT_FALSE(is_synced(
      [&] { catalog.admit({target, cache::artifact_for(cache::dense(2), cache::hopper(), "code")}); }));
}

TEST_F(Durability, AStoreThatIsRemovedIsMadeAnewWithThePlansSince) {
  ask(1, off);
  fs::remove_all(folder.path());
  const Answer later = ask(2, off);
  ASSERT_EQ(later.origin, Origin::adapted) << "its binary should be the removed store's";
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty() && !database->is_being_repaired(); }));
  EXPECT_THAT([&] { const cache::Database second(folder.path()); },
              testing::ThrowsMessage<Error>(HasSubstr("in use")));
  restart();
  EXPECT_EQ(ask(2, off).origin, Origin::cache);
  EXPECT_TRUE(daemon->catalog().artifact(later.cached->entry));
  EXPECT_EQ(daemon->catalog().store().totals().entries, 1);
}

TEST_F(Durability, ALogThatIsRemovedLosesNothing) {
  ask(1, off);
  for (const fs::path& file : fs::directory_iterator(folder.path() / "rocksdb")) {
    if (file.extension() == ".log") fs::remove(file);
  }
  ask(2, off);
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty() && !database->is_being_repaired(); }));
  restart();
  EXPECT_TRUE(entry(1) && entry(2));
}

TEST_F(Durability, UsesAreInOrderThoughTheClockWasOnceAhead) {
  constexpr int64_t kYear = int64_t{365} * 24 * 3600;
  const Artifact artifact = cache::artifact_for(cache::dense(1), cache::hopper(), "code");
  const Entry old = cache::entry_for(artifact, cache::hopper());
  daemon.reset();
  cache::Store(*database).put(old, artifact.binaries, {}, unix_seconds() + kYear);
  restart();
  const std::string recent = ask(2, off).cached->entry.key;
  daemon->upkeep().save_usage();
  EXPECT_THAT(daemon->catalog().store().least_used(2), testing::ElementsAre(old.key, recent));
}

TEST_F(Durability, TwinsAreTriedByTheirDriversAndNotByTheirMachinesClocks) {
  for (const auto& [driver, created_at] : {std::pair("99.1", 3), {"570.10", 1}, {"570.9", 2}}) {
    const Artifact artifact = cache::artifact_for(cache::dense(1), cache::hopper(driver), driver);
    Entry twin = cache::entry_for(artifact, cache::hopper(driver));
    twin.provenance.created_at = created_at;
    daemon->exchange().adopt(cache::Record(twin), artifact.binaries, {});
  }
  EXPECT_EQ(daemon->catalog().twins(request(1, off).target).at(0)->entry.provenance.driver, "570.10");
}

}  // namespace
}  // namespace kernmill::daemon
