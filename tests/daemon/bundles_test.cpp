#include "daemon/sharing/bundles.hpp"

#include "cache/bundle.hpp"
#include "core/digest.hpp"
#include "tests/cache/keys.hpp"
#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using enum TuneMode;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// The test's own machine imports what the builder exports.
class BundlesTest : public DaemonTest {
 protected:
  std::string exported(const std::optional<std::vector<Workload>>& workloads = {}) {
    if (!workloads) return export_bundle(*builder.daemon, {});
    std::vector<Wanted> wanted;
    for (const Workload& one : *workloads)
      wanted.push_back({.workload_sha256 = sha256(one.text()), .label = label_of(one)});
    return export_bundle(*builder.daemon, wanted);
  }
  size_t take(const std::string& bytes) { return import_bundle(*daemon, bytes).taken; }
  int64_t entries() { return daemon->catalog().store().totals().entries; }

  Machine builder;
};

TEST_F(BundlesTest, AnImportedPlanIsCheckedOnceAndThenIsAHit) {
  const Answer built = builder.ask(8, wait);
  ASSERT_EQ(take(exported()), 1);
  EXPECT_FALSE(daemon->resolver().try_hit({.key = built.cached->entry.key}));
  const Answer answer = ask(8, wait);
  EXPECT_EQ(answer.origin, Origin::cache);
  EXPECT_EQ(answer.cached->plan_id, built.cached->plan_id);
  EXPECT_EQ(take(exported()), 0);
  restart();
  ask(8, wait);
  EXPECT_EQ(compile_service.checks, 1);
  EXPECT_EQ(compile_service.first_answers, 0);
}

TEST_F(BundlesTest, AWrongPlanIsNeverServed) {
  const Artifact wrong = cache::artifact_for(cache::dense(8), cache::hopper(), "wrong");
  ASSERT_EQ(take(cache::Bundle{.records = {cache::Record(cache::entry_for(wrong, cache::hopper()))},
                               .binaries = wrong.binaries}
                     .pack()),
            1);
  restart();
  const Answer answer = ask(8, off);
  EXPECT_EQ(answer.origin, Origin::compiled);
  EXPECT_NE(answer.cached->plan_id, wrong.plan.id());
}

TEST_F(BundlesTest, APlanThatCannotBeTriedNowIsKeptAndNotServed) {
  builder.ask(8, wait);
  take(exported());
  compile_service.full_check = []() -> compiler::Verdict { throw Error(ErrorCode::device_busy, "no room"); };
  EXPECT_EQ(refusal(send(request(8, off))), ErrorCode::device_busy);
  compile_service.full_check = [] { return compiler::Verdict(); };
  EXPECT_EQ(ask(8, off).origin, Origin::cache);
}

TEST_F(BundlesTest, ATimeoutCostsAPlanOnlyIfANewOnePassesInBetween) {
  const std::string imported = builder.ask(8, wait).cached->plan_id;
  take(exported());
  compile_service.full_check = [] { return compiler::Verdict{.status = TrialStatus::timeout}; };
  CompileRequest reading = request(8, off);
  reading.may_compile = false;
  EXPECT_EQ(refusal(send(reading)), ErrorCode::device_busy);
  EXPECT_EQ(compile_service.first_answers, 0);

  compile_service.failure = ErrorCode::no_working_config;
  compile_service.failures_to_come = 1;
  EXPECT_EQ(refusal(send(request(8, off))), ErrorCode::device_busy);
  ASSERT_TRUE(entry(8));
  EXPECT_EQ(entry(8)->plan_id, imported);

  EXPECT_EQ(ask(8, off).origin, Origin::compiled);
}

TEST_F(BundlesTest, AnExportEndsWhenItIsStopped) {
  ask(8, off);
  const std::stop_source gone;
  gone.request_stop();
  EXPECT_THROW(export_bundle(*daemon, {}, nullptr, gone.get_token()), Error);
}

TEST_F(BundlesTest, AManifestPicksItsEntriesAndMustBeWarm) {
  for (const int batch : {1, 2, 3}) builder.ask(batch, off);
  EXPECT_EQ(take(exported({{cache::dense(1), cache::dense(3)}})), 2);
  EXPECT_FALSE(entry(2));
  EXPECT_THAT([&] { exported({{cache::dense(1), cache::dense(77)}}); },
              ThrowsMessage<Error>(HasSubstr("x[77, 32]")));
}

TEST_F(BundlesTest, PinsAndDeletionsOutlastAnImport) {
  for (const int batch : {1, 2}) builder.ask(batch, off);
  take(exported());
  const std::string pinned = daemon->catalog().set_pinned(entry(1)->entry.key, true)->plan_id;
  daemon->catalog().remove(entry(2)->entry.key);
  const std::string key = builder.ask(1, wait).cached->entry.key;
  for (const bool pin : {true, false}) builder.daemon->catalog().set_pinned(key, pin);
  EXPECT_EQ(take(exported()), 0);
  EXPECT_EQ(entry(1)->plan_id, pinned);
  EXPECT_FALSE(entry(2));
}

TEST_F(BundlesTest, OneEntryWithoutATrustedSignatureKeepsAllOut) {
  const cache::TestKey key;
  options.keyring = cache::Keyring({}, key.known);
  restart();
  for (const int batch : {1, 2}) builder.ask(batch, off);
  EXPECT_THAT([&] { take(exported()); }, ThrowsMessage<Error>(HasSubstr("is unsigned")));

  builder.options.keyring = cache::Keyring(key.secret, {});
  builder.restart();
  cache::Bundle bundle = cache::Bundle::unpack(exported());
  Entry edited = *bundle.records[1].entry();
  edited.plan.launches[0].grid[0] = 2;
  bundle.records[1] = cache::Record(edited);
  EXPECT_THAT([&] { take(bundle.pack()); }, ThrowsMessage<Error>(HasSubstr("changed after it was signed")));
  EXPECT_EQ(entries(), 0);
  EXPECT_EQ(take(exported()), 2);
}

TEST_F(BundlesTest, ADaemonDoesNotSignWhatItOnlyPassesOn) {
  const cache::TestKey key;
  options.keyring = cache::Keyring(key.secret, {});
  restart();
  const std::string passed_on = builder.ask(1, off).cached->entry.key;
  take(exported());
  ask(1, off);
  EXPECT_EQ(daemon->exchange().record(passed_on)->signature(), "");
  EXPECT_NE(daemon->exchange().record(ask(2, off).cached->entry.key)->signature(), "");
}

TEST_F(BundlesTest, ABundleThatWouldNotFitChangesNothing) {
  for (int batch = 1; batch <= 10; ++batch) builder.ask(batch, off);
  options.max_store_bytes = builder.daemon->catalog().store().totals().bytes / 2;
  restart();
  EXPECT_THAT([&] { take(exported()); }, ThrowsMessage<Error>(HasSubstr("--max-size")));
  EXPECT_EQ(entries(), 0);
}

TEST_F(BundlesTest, ATunedPlanOutlivesADriverUpdateWithNoCompiler) {
  const Answer built = builder.ask(8, wait);
  options.resolver.may_compile = false;
  compile_service.inventory.devices = {cache::hopper("590.0")};
  restart();
  take(exported());
  CompileRequest asked = request(8, wait);
  asked.cached_only = true;
  const Answer answer = send(asked).get();
  EXPECT_EQ(answer.origin, Origin::adapted);
  EXPECT_EQ(answer.cached->entry.plan.device.fingerprint, cache::hopper("590.0").fingerprint());
  EXPECT_EQ(answer.cached->entry.plan.launches[0].binary, built.cached->entry.plan.launches[0].binary);
  EXPECT_EQ(compile_service.checks, 1);
  EXPECT_EQ(compile_service.first_answers, 0);
}

TEST_F(BundlesTest, ADaemonThatMayNotCompileQueuesNoTune) {
  builder.ask(8, off);
  options.resolver.may_compile = false;
  restart();
  take(exported());
  EXPECT_EQ(ask(8, background).job, "");
  EXPECT_EQ(refusal(send(request(8, wait))), ErrorCode::not_cached);
  EXPECT_TRUE(daemon->scheduler().jobs().empty());
}

}  // namespace
}  // namespace kernmill::daemon
