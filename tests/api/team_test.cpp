// Daemons that share a hub, over real HTTP.

#include "cache/bundle.hpp"
#include "daemon/sharing/bundles.hpp"
#include "tests/api/served.hpp"
#include "tests/cache/keys.hpp"
#include "tests/daemon/machine.hpp"

namespace kernmill::api {
namespace {

using enum daemon::TuneMode;
using testing::HasSubstr;

/// The line to a hub, which a test can watch, cut, or make lie.
class Line final : public cache::Remote {
 public:
  explicit Line(const std::string& url) : hub_(cache::open_remote(url)) {}

  std::atomic<bool> cut = false;
  std::atomic<bool> garbles_records = false;
  std::atomic<bool> garbles_binaries = false;
  std::atomic<bool> read_only = false;
  std::atomic<int> most_bytes = INT32_MAX;  ///< Of a record that is sent.
  std::atomic<cache::RemoteError::Kind> too_large = cache::RemoteError::Kind::rejected;
  std::atomic<int> looks = 0;      ///< At a real key's record, answered or not.
  std::atomic<int> transfers = 0;  ///< Of a record or a binary, either way.
  std::atomic<int> downloads = 0;  ///< Of a binary.

  std::string name() const override { return hub_->name(); }

  Fetched record(const std::string& key, const std::string& version,
                 const cache::Deadline& deadline) override {
    if (key != std::string(64, '0')) ++looks;
    Fetched fetched = hub().record(key, version, deadline);
    if (!fetched.text.empty()) ++transfers;
    if (garbles_records) fetched.text = R"({"key": [)";
    return fetched;
  }

  std::optional<std::string> twin(const std::string& model_key, const cache::Deadline& deadline) override {
    return hub().twin(model_key, deadline);
  }

  std::optional<std::string> binary(const std::string& digest, const cache::Deadline& deadline) override {
    auto bytes = hub().binary(digest, deadline);
    if (!bytes) return bytes;
    ++transfers;
    ++downloads;
    return garbles_binaries ? "garbled" : bytes;
  }

  bool send(const cache::Record& record, const Binaries& binaries, const std::string& version,
            const cache::Deadline& deadline) override {
    if (read_only) throw cache::RemoteError(cache::RemoteError::Kind::forbidden, "this token may only read");
    if (std::ssize(record.text()) > most_bytes) throw cache::RemoteError(too_large, "too large");
    ++transfers;
    return hub().send(record, binaries, version, deadline);
  }

 private:
  cache::Remote& hub() {
    if (cut) throw cache::RemoteError(cache::RemoteError::Kind::unreachable, "the line is cut");
    return *hub_;
  }

  std::unique_ptr<cache::Remote> hub_;
};

struct Teammate : daemon::Machine {
  explicit Teammate(const std::string& url) : line(std::make_shared<Line>(url)) {
    options.replicator.remote = line;
    options.replicator.record_timeout = std::chrono::seconds(20);
    options.replicator.flush_timeout = std::chrono::milliseconds(100);
    restart();
  }

  bool has_sent_all() { return daemon->catalog().store().outbox("", 1).empty(); }

  /// Uses the entry, as a client would, until it has that plan; an empty id stands for none.
  bool comes_to(int64_t batch, const std::string& plan_id) {
    return daemon::eventually([&] {
      const daemon::CachedPtr cached = entry(batch);
      if (cached) cached->last_use->touch();
      return (cached ? cached->plan_id : "") == plan_id;
    });
  }

  std::shared_ptr<Line> line;
};

class Team : public Served {
 protected:
  /// Has the first teammate make a plan, and waits until the hub has it.
  daemon::Answer publish(int64_t batch, daemon::TuneMode tune = wait) {
    daemon::Answer answer = one.ask(batch, tune);
    EXPECT_TRUE(daemon::eventually([&] { return at_hub(batch) == answer.cached->plan_id; }));
    return answer;
  }

  std::string at_hub(int64_t batch) {
    const daemon::CachedPtr cached = daemon.catalog().find(one.request(batch, off).target.key);
    return cached ? cached->plan_id : "";
  }

  Teammate one{server->url()};
  Teammate two{server->url()};
};

TEST_F(Team, AReadersSizeStaysOnItsMachine) {
  publish(8);
  daemon::CompileRequest reading = one.request(9, off);
  reading.may_compile = false;
  const daemon::Answer answer = one.send(reading).get();
  const int looks = one.line->looks;
  EXPECT_TRUE(daemon::eventually([&] {
    answer.cached->last_use->touch();
    return one.line->looks > looks + 4;
  }));
  EXPECT_EQ(at_hub(9), "");
}

TEST_F(Team, ADownloadThatFindsNoRoomIsNoOutage) {
  const daemon::Target target = one.request(8, off).target;
  const Artifact large =
      cache::artifact_for(target.workload, target.device, std::string(size_t{100} << 10, 'x'));
  daemon.catalog().admit({target, large});
  Allowance::Share others(buffer_memory());
  // The hub's answer fits.
  ASSERT_TRUE(others.grow_to(buffer_memory().amount() - (size_t{60} << 10)));
  EXPECT_EQ(daemon::Machine::refusal(two.send(two.request(8, off))), ErrorCode::unavailable);
  EXPECT_TRUE(two.daemon->replicator().is_up());
}

TEST_F(Team, AMissReadsThroughAndIsCheckedHere) {
  const daemon::Answer tuned = publish(8);
  const daemon::Answer answer = two.ask(8, wait);
  EXPECT_EQ(answer.origin, daemon::Origin::upstream);
  EXPECT_EQ(answer.cached->plan_id, tuned.cached->plan_id);
  EXPECT_EQ(two.compile_service.checks, 1);
  EXPECT_EQ(two.compile_service.first_answers, 0);
  EXPECT_EQ(two.ask(8, wait).origin, daemon::Origin::cache);
  EXPECT_EQ(compile_service.checks, 0);
}

TEST_F(Team, CachedOnlyAndOtherConstraintsLookUpstreamToo) {
  publish(8);
  daemon::CompileRequest asked = two.request(8, wait, {.features = {}, .max_scratch_bytes = 1000});
  asked.cached_only = true;
  EXPECT_EQ(two.send(asked).get().origin, daemon::Origin::upstream);
  asked.target = two.request(9, off).target;
  EXPECT_EQ(daemon::Machine::refusal(two.send(asked)), ErrorCode::not_cached);
}

TEST_F(Team, RivalsSettleOnOnePlanAndThenTransferNothing) {
  two.compile_service.shape_tuned = [](Plan& plan, const Constraints&) { plan.time_us = 4; };
  one.line->cut = two.line->cut = true;
  const std::string winner = std::max(one.ask(8, wait).cached->plan_id, two.ask(8, wait).cached->plan_id);
  one.line->cut = two.line->cut = false;
  ASSERT_TRUE(daemon::eventually([&] { return at_hub(8) == winner; }));
  for (Teammate* mate : {&one, &two}) {
    const auto looks_pass = [&](int count) {
      return daemon::eventually([&, until = mate->line->looks + count] {
        return mate->comes_to(8, winner) && mate->line->looks >= until;
      });
    };
    ASSERT_TRUE(mate->comes_to(8, winner) && looks_pass(4));
    const int transfers = mate->line->transfers;
    ASSERT_TRUE(looks_pass(4));
    EXPECT_EQ(mate->line->transfers, transfers);
  }
}

TEST_F(Team, ATeammatesTuneSavesOurs) {
  publish(8, off);
  two.ask(8, off);
  const daemon::Answer tuned = publish(8);
  EXPECT_EQ(two.ask(8, wait).cached->plan_id, tuned.cached->plan_id);
  EXPECT_TRUE(two.compile_service.searches().empty());
}

TEST_F(Team, AFirstAnswerFromElsewhereDoesNotCostATuneUnderWay) {
  const daemon::Answer first = two.running_tune(8);
  Artifact rival = cache::artifact_for(cache::dense(8), cache::hopper(), "rival");
  while (rival.plan.id() < first.cached->plan_id) rival.plan.time_us += 1;
  ASSERT_TRUE(two.daemon->exchange().adopt(cache::Record(cache::entry_for(rival, cache::hopper())),
                                           rival.binaries, {}));
  two.compile_service.hold_tunes = false;
  ASSERT_TRUE(two.reaches(first.job, cache::JobState::done));
  EXPECT_EQ(two.job(first.job).attempts, 1);
  EXPECT_TRUE(two.entry(8)->entry.plan.tuned);
}

TEST_F(Team, ADeletionSpreadsAndNoCopyBringsThePlanBack) {
  const daemon::Answer deleted = publish(8);
  two.ask(8, off);
  two.line->cut = true;
  two.daemon->catalog().set_pinned(deleted.cached->entry.key, true);
  one.daemon->catalog().remove(deleted.cached->entry.key);
  ASSERT_TRUE(daemon::eventually([&] { return at_hub(8).empty(); }));
  two.line->cut = false;
  ASSERT_TRUE(two.comes_to(8, ""));
  EXPECT_EQ(at_hub(8), "");

  const daemon::Answer anew = two.ask(8, off);
  EXPECT_EQ(anew.origin, daemon::Origin::compiled);
  EXPECT_TRUE(daemon::eventually([&] { return at_hub(8) == anew.cached->plan_id; }));
}

TEST_F(Team, TheOutboxOutlastsAnOutageAndARestart) {
  one.line->cut = true;
  const daemon::Answer first = one.ask(1, off);
  const int looks = one.line->looks;
  one.ask(2, off);
  EXPECT_EQ(one.line->looks, looks);
  EXPECT_THAT(one.daemon->replicator().state()->trouble, HasSubstr("the line is cut"));
  one.restart();
  one.line->cut = false;
  ASSERT_TRUE(daemon::eventually([&] { return one.has_sent_all(); }));
  EXPECT_EQ(at_hub(1), first.cached->plan_id);
  EXPECT_NE(at_hub(2), "");
}

TEST_F(Team, AReaderKeepsReadingAndKeepsItsOutbox) {
  publish(8);
  two.line->read_only = true;
  two.ask(1, off);
  ASSERT_TRUE(daemon::eventually([&] { return !two.daemon->replicator().state()->trouble.empty(); }));
  EXPECT_EQ(two.ask(8, off).origin, daemon::Origin::upstream);
  EXPECT_TRUE(two.daemon->replicator().state()->ok);
  EXPECT_EQ(two.daemon->replicator().state()->errors, 0);
  two.line->read_only = false;
  EXPECT_TRUE(daemon::eventually([&] { return !at_hub(1).empty(); }));
}

TEST_F(Team, ARefusedRecordStaysInTheOutboxAndHoldsUpNoOther) {
  one.line->most_bytes = 10'000;
  const daemon::Target large = one.request(1, off).target;
  one.daemon->catalog().admit(
      {large, cache::artifact_for(large.workload, large.device, std::string(10'000, 'x'))});
  ASSERT_TRUE(daemon::eventually([&] { return !one.daemon->replicator().state()->trouble.empty(); }));
  publish(2);
  EXPECT_EQ(at_hub(1), "");
  EXPECT_THAT(one.daemon->replicator().state()->trouble, HasSubstr("too large"));
  EXPECT_FALSE(one.daemon->replicator().state()->ok);

  one.line->most_bytes = INT32_MAX;
  EXPECT_TRUE(daemon::eventually(
      [&] { return !at_hub(1).empty() && one.daemon->replicator().state()->trouble.empty(); }));
}

/// The first key of the outbox has a record whose write fails in a way that pauses all writes.
class BadRecord : public Team, public testing::WithParamInterface<cache::RemoteError::Kind> {
 protected:
  void fill_outbox() {
    one.line->cut = true;
    one.line->most_bytes = 10'000;
    one.line->too_large = GetParam();
    one.restart();
    one.ask(9, off);
    std::ranges::sort(batches, {}, [&](int64_t batch) { return one.request(batch, off).target.key; });
    for (const int64_t batch : batches) {
      const daemon::Target target = one.request(batch, off).target;
      const std::string code(batch == batches[0] ? 10'000 : 1, 'x');
      one.daemon->catalog().admit({target, cache::artifact_for(target.workload, target.device, code)});
    }
  }

  bool hub_has_the_rest() { return daemon.catalog().store().totals().entries == std::ssize(batches); }

  std::vector<int64_t> batches{1, 2, 3};
};

TEST_P(BadRecord, HoldsUpNoOther) {
  fill_outbox();
  one.restart();
  one.line->cut = false;
  EXPECT_TRUE(daemon::eventually([&] { return hub_has_the_rest(); }));
  EXPECT_EQ(at_hub(batches[0]), "");
}

TEST_P(BadRecord, HoldsUpNoOtherAtShutdown) {
  one.options.replicator.shortest_pause = one.options.replicator.longest_pause = std::chrono::seconds(2);
  one.options.replicator.flush_timeout = std::chrono::seconds(20);
  fill_outbox();
  one.line->cut = false;
  const std::jthread shutdown([&] { one.daemon->replicator().stop(); });
  EXPECT_TRUE(daemon::eventually([&] { return hub_has_the_rest(); }));
  one.line->most_bytes = INT32_MAX;
}

INSTANTIATE_TEST_SUITE_P(Team, BadRecord,
                         testing::Values(cache::RemoteError::Kind::unreachable,
                                         cache::RemoteError::Kind::forbidden));

TEST_F(Team, ABusyDeviceIsNotTheUpstreamsFault) {
  publish(8);
  two.options.resolver.may_compile = false;
  two.compile_service.full_check = []() -> compiler::Verdict {
    throw Error(ErrorCode::device_busy, "no room");
  };
  two.restart();
  EXPECT_EQ(daemon::Machine::refusal(two.send(two.request(8, off))), ErrorCode::device_busy);
  EXPECT_EQ(two.daemon->replicator().state()->trouble, "");
}

TEST_F(Team, AKernelWithOtherLineEndsFindsItsTwinAndItsNeighbours) {
  const auto ask = [](Teammate& mate, const std::string& source, int size, daemon::TuneMode tune) {
    Json json = parse_json(R"({"op": "custom", "kernel": "k", "grid": [1], "block": [1],
                               "args": [{"name": "y", "role": "output", "shape": ["N"]}]})");
    json["source"]["cuda"] = source;
    json["params"]["N"] = size;
    return mate
        .send({.target =
                   daemon::make_target(Workload::parse(json), mate.compile_service.inventory.devices[0], {}),
               .tune = tune})
        .get();
  };
  const daemon::CachedPtr tuned = ask(one, "a\nb\n", 4, wait).cached;
  ASSERT_TRUE(daemon::eventually([&] { return one.has_sent_all(); }));
  two.compile_service.inventory.devices = {cache::hopper("590.0")};
  two.restart();
  const daemon::Answer carried = ask(two, "a\r\nb\r\n", 4, off);
  EXPECT_EQ(carried.origin, daemon::Origin::adapted);
  EXPECT_EQ(carried.cached->entry.plan.workload, tuned->entry.plan.workload);
  EXPECT_EQ(two.compile_service.first_answers, 0);

  const daemon::Answer resized = ask(two, "a\r\nb\r\n", 8, off);
  EXPECT_EQ(resized.origin, daemon::Origin::adapted);
  EXPECT_EQ(ask(two, "a\nb\n", 8, off).cached->plan_id, resized.cached->plan_id);
}

TEST_F(Team, ShutdownSendsTheOutboxWithoutWaitingOutAPause) {
  one.options.replicator.shortest_pause = one.options.replicator.longest_pause = std::chrono::hours(1);
  one.options.replicator.flush_timeout = std::chrono::seconds(20);
  one.line->cut = true;
  one.restart();
  const daemon::Answer answer = one.ask(1, off);
  ASSERT_FALSE(one.daemon->replicator().is_up());
  one.line->cut = false;
  one.daemon.reset();
  EXPECT_EQ(at_hub(1), answer.cached->plan_id);
}

TEST_F(Team, ARollbackAtTheHubReachesItsDaemons) {
  const daemon::Answer first = publish(8, off);
  const std::string bundle = call("POST /v1/export").body;
  publish(8);
  EXPECT_EQ(call("POST /v1/import?replace=yes", bundle).status, 400);
  EXPECT_EQ(call("POST /v1/import?replace=true", bundle).json()["imported"], 1);
  EXPECT_TRUE(one.comes_to(8, first.cached->plan_id));
  EXPECT_EQ(one.ask(8, background).job, "");
}

TEST_F(Team, ARollbackHoldsThoughTheUpstreamIsAhead) {
  const daemon::Answer first = publish(8, off);
  const std::string bundle = call("POST /v1/export").body;
  const daemon::Answer tuned = publish(8);
  for (const bool pin : {true, false, true}) daemon.catalog().set_pinned(tuned.cached->entry.key, pin);
  daemon::restore_bundle(*two.daemon, bundle);
  const int looks = two.line->looks;
  ASSERT_TRUE(daemon::eventually(
      [&] { return two.comes_to(8, first.cached->plan_id) && two.line->looks > looks + 2; }));
  EXPECT_EQ(two.line->downloads, 0);

  two.daemon->catalog().set_pinned(tuned.cached->entry.key, false);
  EXPECT_TRUE(two.comes_to(8, tuned.cached->plan_id));
}

TEST_F(Team, ARollbackThatCannotBeSignedLeavesTheSignedPlanUpstream) {
  const cache::TestKey key;
  one.options.keyring = cache::Keyring(key.secret, {});
  two.options.keyring = cache::Keyring({}, key.known);
  one.restart();
  two.restart();
  publish(8, off);
  const std::string bundle = call("POST /v1/export").body;
  const daemon::Answer tuned = publish(8);
  daemon::restore_bundle(*two.daemon, bundle);
  ASSERT_TRUE(daemon::eventually([&] { return two.has_sent_all(); }));
  EXPECT_EQ(at_hub(8), tuned.cached->plan_id);
}

TEST_F(Team, AWrongPlanIsFetchedOnceAndThenReplacedAtTheHub) {
  const Artifact wrong = cache::artifact_for(cache::dense(8), cache::hopper(), "wrong");
  Entry entry = cache::entry_for(wrong, cache::hopper());
  entry.generation = 7;
  ASSERT_TRUE(daemon.exchange().adopt(cache::Record(entry), wrong.binaries, {}));
  two.line->read_only = true;
  EXPECT_EQ(two.ask(8, off).origin, daemon::Origin::compiled);
  two.daemon->catalog().discard(entry.key);
  two.restart();
  const daemon::Answer answer = two.ask(8, off);
  EXPECT_EQ(answer.origin, daemon::Origin::compiled);
  EXPECT_EQ(two.line->downloads, 1);
  two.line->read_only = false;
  EXPECT_TRUE(daemon::eventually([&] { return at_hub(8) == answer.cached->plan_id; }));
}

TEST_F(Team, LiesCostOnlyACompile) {
  publish(8);
  publish(9);
  two.line->read_only = two.line->garbles_binaries = true;
  EXPECT_EQ(two.ask(8, off).origin, daemon::Origin::compiled);
  two.line->garbles_records = true;
  EXPECT_EQ(two.ask(9, off).origin, daemon::Origin::adapted);
  EXPECT_EQ(two.compile_service.checks, 0);
}

TEST_F(Team, OnlySignedPlansAndDeletionsComeIn) {
  const cache::TestKey key;
  two.options.keyring = cache::Keyring({}, key.known);
  two.restart();
  two.line->read_only = true;
  publish(8);
  EXPECT_EQ(two.ask(8, off).origin, daemon::Origin::compiled);
  EXPECT_EQ(two.line->downloads, 0);

  one.options.keyring = cache::Keyring(key.secret, {});
  one.restart();
  const daemon::Answer trusted = publish(9);
  EXPECT_EQ(two.ask(9, off).origin, daemon::Origin::upstream);
  EXPECT_THROW(
      two.daemon->exchange().adopt(cache::Record(cache::Tombstone{trusted.cached->entry.key, 9}), {}, {}),
      Error);
  one.daemon->catalog().remove(trusted.cached->entry.key);
  EXPECT_TRUE(two.comes_to(9, ""));
}

TEST_F(Team, ATunedPlanServesAnotherDriverOrElseSeedsIt) {
  const Config best = publish(8).cached->entry.plan.config;
  two.compile_service.inventory.devices = {cache::hopper("590.0")};
  two.restart();
  const daemon::Answer carried = two.ask(8, wait);
  EXPECT_EQ(carried.origin, daemon::Origin::adapted);
  EXPECT_EQ(carried.cached->entry.plan.config, best);
  EXPECT_TRUE(two.compile_service.searches().empty());

  Teammate three(server->url());
  three.compile_service.inventory.devices = {cache::hopper("600.0")};
  three.compile_service.full_check = [] { return compiler::Verdict{.status = TrialStatus::launch_error}; };
  three.restart();
  three.ask(8, wait);
  EXPECT_THAT(three.compile_service.searches().at(0).seeds, testing::Contains(best));
}

TEST_F(Team, TheHubTakesOnlyASoundRecordThatOutranksItsOwn) {
  const Artifact artifact = cache::artifact_for(cache::dense(8), cache::hopper(), "code");
  const cache::Record record(cache::entry_for(artifact, cache::hopper()));
  const std::string bundle = cache::Bundle{.records = {record}, .binaries = artifact.binaries}.pack();
  const std::string path = "/v1/records/" + record.key();
  EXPECT_EQ(call("GET " + path).status, 404);
  EXPECT_EQ(call("PUT " + path, record.text()).status, 400);
  EXPECT_EQ(call("PUT /v1/records/" + sha256("another"), bundle).status, 400);
  EXPECT_EQ(call("PUT " + path, bundle).status, 204);
  EXPECT_EQ(call("PUT " + path, bundle).status, 409);
  EXPECT_EQ(call("GET " + path).body, record.text());
  EXPECT_EQ(call("GET " + path + "?unless=" + sha256(record.text())).status, 204);
}

}  // namespace
}  // namespace kernmill::api
