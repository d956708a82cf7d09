// import --replace

#include "daemon/sharing/bundles.hpp"
#include "tests/cache/keys.hpp"
#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using enum TuneMode;

/// The builder has exported dense(8) twice: untuned as `older`, and tuned as `newer`.
class Rollback : public DaemonTest {
 protected:
  Rollback() {
    builder.options.keyring = cache::Keyring(signer.secret, {});
    builder.restart();
    first = builder.ask(8, off).cached;
    older = exported();
    tuned = builder.ask(8, wait).cached;
    newer = exported();
  }

  std::string exported() { return export_bundle(*builder.daemon, {}); }
  size_t take(const std::string& bundle) { return import_bundle(*daemon, bundle).taken; }
  size_t restore(const std::string& bundle) { return restore_bundle(*daemon, bundle).taken; }
  std::string served() { return ask(8, background).cached->plan_id; }

  cache::TestKey signer;
  Machine builder;
  CachedPtr first;
  CachedPtr tuned;
  std::string older;
  std::string newer;
};

TEST_F(Rollback, WinsOverANewerPlanAPinAndADeletion) {
  take(newer);
  daemon->catalog().set_pinned(first->entry.key, true);
  ASSERT_EQ(take(older), 0);
  EXPECT_EQ(restore(older), 1);
  EXPECT_EQ(served(), first->plan_id);
  EXPECT_EQ(compile_service.checks, 1);
  EXPECT_EQ(restore(older), 0);

  daemon->catalog().remove(first->entry.key);
  EXPECT_EQ(restore(newer), 1);
  EXPECT_EQ(served(), tuned->plan_id);
  EXPECT_EQ(compile_service.first_answers, 0);
}

TEST_F(Rollback, EndsARunningTuneAndStartsNoOther) {
  const Answer running = running_tune(8);
  restore(older);
  compile_service.hold_tunes = false;
  EXPECT_TRUE(reaches(running.job, cache::JobState::cancelled));
  EXPECT_EQ(ask(8, background).job, "");
  EXPECT_EQ(ask(8, wait).cached->plan_id, first->plan_id);
}

TEST_F(Rollback, HoldsAgainstRecordsOfAnyRankUntilItIsUnpinned) {
  restore(older);
  served();
  restart();
  Entry later = tuned->entry;
  later.generation = 50;
  later.pinned = true;
  const Binaries binaries = builder.daemon->catalog().artifact(later)->binaries;
  EXPECT_FALSE(daemon->exchange().adopt(cache::Record(later), binaries, {}));
  EXPECT_FALSE(daemon->exchange().adopt(cache::Record(cache::Tombstone{later.key, 60}), {}, {}));
  Entry unpinned = first->entry;
  unpinned.generation = 40;
  EXPECT_FALSE(daemon->exchange().adopt(cache::Record(unpinned), {}, {}));
  EXPECT_EQ(served(), first->plan_id);

  daemon->catalog().set_pinned(later.key, false);
  EXPECT_TRUE(daemon->exchange().adopt(cache::Record(later), binaries, {}));
}

TEST_F(Rollback, ReachesAPlanThatWasCarriedOverToAnotherDriver) {
  compile_service.inventory.devices = {cache::hopper("590.0")};
  restart();
  take(newer);
  ASSERT_EQ(ask(8, off).cached->entry.plan.config, tuned->entry.plan.config);
  restore(older);
  const std::string key = request(8, off).target.key;
  EXPECT_FALSE(daemon->exchange().record(key));
  const CachedPtr cached = ask(8, off).cached;
  EXPECT_TRUE(daemon->exchange().record(key));
  EXPECT_EQ(cached->entry.plan.config, first->entry.plan.config);
  EXPECT_EQ(cached->entry.plan.device.fingerprint, cache::hopper("590.0").fingerprint());
  EXPECT_EQ(compile_service.checks, 2);
}

TEST_F(Rollback, WithNoKeyLeavesTheRecordAsItWasSigned) {
  const std::string key = first->entry.key;
  const auto is_trusted = [&] {
    const cache::Record record = daemon->exchange().record(key).value();
    return cache::Keyring({}, signer.known).accepts(record.statement(), record.signature());
  };
  take(newer);
  restore(older);
  restart();
  EXPECT_TRUE(entry(8)->entry.pinned);
  EXPECT_TRUE(is_trusted());
  EXPECT_EQ(take(newer), 0);
  daemon->catalog().set_pinned(key, false);
  EXPECT_TRUE(is_trusted());
  EXPECT_EQ(take(newer), 1);
}

TEST_F(Rollback, AtAHubNeedsAKeyForASignedBundle) {
  compile_service.inventory.devices.clear();
  restart();
  take(newer);
  EXPECT_THAT([&] { restore(older); }, testing::ThrowsMessage<Error>(testing::HasSubstr("--signing-key")));
  EXPECT_EQ(daemon->catalog().find(first->entry.key)->plan_id, tuned->plan_id);

  options.keyring = cache::Keyring(signer.secret, {});
  restart();
  restore(older);
  const cache::Record record = daemon->exchange().record(first->entry.key).value();
  EXPECT_TRUE(
      builder.daemon->exchange().adopt(record, daemon->catalog().artifact(*record.entry())->binaries, {}));
  EXPECT_TRUE(cache::Keyring({}, signer.known).accepts(record.statement(), record.signature()));
}

TEST_F(Rollback, TakesOnlyWhatATrustedKeySigned) {
  const cache::TestKey stranger;
  options.keyring = cache::Keyring({}, stranger.known);
  restart();
  EXPECT_THAT([&] { restore(older); }, testing::ThrowsMessage<Error>(testing::HasSubstr("not trusted")));
  EXPECT_FALSE(entry(8));

  options.keyring = cache::Keyring({}, signer.known);
  restart();
  take(newer);
  restore(older);
  EXPECT_EQ(served(), first->plan_id);
}

}  // namespace
}  // namespace kernmill::daemon
