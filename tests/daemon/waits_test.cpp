// Work ends with those who want it, and nobody's work keeps another's waiting without need.

#include <array>

#include "daemon/sharing/bundles.hpp"
#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using testing::IsEmpty;
using enum TuneMode;

class WaitsTest : public DaemonTest {
 protected:
  std::future<Answer> read(int64_t batch, std::stop_token stop = {}) {
    CompileRequest asked = request(batch, background);
    asked.may_compile = false;
    return send(asked, std::move(stop));
  }
};

TEST_F(WaitsTest, AMissGoesOnUntilItsLastClientHasGone) {
  compile_service.hold_misses = true;
  std::stop_source first;
  std::stop_source last;
  auto first_answer = send(request(8, off), first.get_token());
  auto last_answer = send(request(8, off), last.get_token());
  ASSERT_TRUE(eventually([&] { return compile_service.held == 1; }));

  first.request_stop();
  EXPECT_EQ(refusal(std::move(first_answer)), ErrorCode::unavailable);
  EXPECT_EQ(compile_service.held, 1);
  last.request_stop();
  EXPECT_EQ(refusal(std::move(last_answer)), ErrorCode::unavailable);
  EXPECT_TRUE(eventually([&] { return compile_service.held == 0; }));

  compile_service.hold_misses = false;
  EXPECT_EQ(ask(8, off).origin, Origin::compiled);
}

TEST_F(WaitsTest, AnAbandonedMissFreesItsSlotAndIsNeverStarted) {
  options.resolver = {.max_misses = 10};
  restart();
  ask(1, off);
  compile_service.hold_misses = true;
  const std::array ahead{read(2), read(3), read(4), read(5)};  // One for each of the readers' threads.
  ASSERT_TRUE(eventually([&] { return compile_service.held == 4; }));
  for (int batch = 6; batch < 20; ++batch) {
    std::stop_source client;
    auto answer = read(batch, client.get_token());
    EXPECT_EQ(answer.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
    client.request_stop();
    answer.wait();
  }
  compile_service.hold_misses = false;
  EXPECT_EQ(read(20).get().origin, Origin::adapted);
  EXPECT_EQ(compile_service.first_answers, 6);
}

TEST_F(WaitsTest, AMissAndATuneAreEachGivenADeadline) {
  std::vector<double> deadlines;
  CompileRequest asked = request(8, wait);
  asked.stop_after = [&](std::chrono::duration<double> time) { deadlines.push_back(time.count()); };
  send(asked).get();
  EXPECT_THAT(deadlines, testing::ElementsAre(15 * 60, 2 * 3600 + asked.budget_s));
}

TEST_F(WaitsTest, ANewSizeIsServedWhileEveryCompilerIsBusy) {
  ask(1, off);
  options.resolver = {.miss_threads = 1};
  restart();
  compile_service.hold_misses = true;
  compile_service.hold_adapting = false;
  auto slow = send(request(2, off));
  EXPECT_EQ(ask(3, off).origin, Origin::adapted);
  EXPECT_EQ(slow.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
}

TEST_F(WaitsTest, AReaderGetsNewSizesAndNeitherACompileNorATune) {
  options.resolver = {.max_reader_entries = 2};
  restart();
  EXPECT_EQ(refusal(read(1)), ErrorCode::not_cached);
  EXPECT_EQ(compile_service.compiles(), 0);
  ask(1, off);
  for (const int batch : {2, 3, 4}) EXPECT_EQ(read(batch).get().origin, Origin::adapted);
  EXPECT_THAT(daemon->scheduler().jobs(), IsEmpty());
  EXPECT_FALSE(entry(2));
  EXPECT_TRUE(entry(1) && entry(3) && entry(4));
}

TEST_F(WaitsTest, ReadersGoSideBySideAndTheirTimeStartsWithTheirTurn) {
  ask(1, off);
  compile_service.hold_misses = true;
  std::vector<std::future<Answer>> slow;
  for (const int batch : {2, 3, 4, 5}) slow.push_back(read(batch));
  ASSERT_TRUE(eventually([&] { return compile_service.held == 4; }));
  const auto seconds = std::make_shared<std::atomic<double>>();
  CompileRequest queued = request(6, off);
  queued.may_compile = false;
  queued.stop_after = [seconds](std::chrono::duration<double> time) { *seconds = time.count(); };
  auto answer = send(queued);
  EXPECT_EQ(*seconds, 900);
  compile_service.hold_misses = false;
  answer.get();
  EXPECT_EQ(*seconds, 30);
}

TEST_F(WaitsTest, AReadersSizesAreNotAnnouncedAndCostNoOtherPlan) {
  options.resolver = {.max_reader_entries = 1};
  restart();
  ask(1, off);
  read(2).get();
  EXPECT_EQ(daemon->catalog().store().outbox("", 10).size(), 1);

  Machine builder;
  builder.ask(2, off);
  restore_bundle(*daemon, export_bundle(*builder.daemon, {}));
  daemon->catalog().set_pinned(entry(2)->entry.key, false);
  read(3).get();
  EXPECT_TRUE(entry(2));

  options.max_store_bytes = daemon->catalog().store().totals().bytes + 100;
  restart();
  const Answer unstored = read(4).get();
  EXPECT_TRUE(daemon->catalog().artifact(unstored.cached->entry));
  EXPECT_FALSE(entry(4));
  EXPECT_TRUE(entry(1) && entry(2) && entry(3));
}

TEST_F(WaitsTest, ALookForABetterPlanIsNoMiss) {
  CompileRequest look = request(8, off);
  look.better_than = ask(8, off).cached->plan_id;
  look.cached_only = true;
  look.wait_s = 0;
  EXPECT_EQ(send(look).get().cached->plan_id, look.better_than);
  daemon->catalog().remove(look.target.key);
  EXPECT_EQ(refusal(send(look)), ErrorCode::not_cached);
  EXPECT_EQ(daemon->resolver().misses(), 1);
}

TEST_F(WaitsTest, AnEvictedEntryTakesItsTuneWithIt) {
  options.max_store_bytes = 1;  // Only the newest entry stays.
  restart();
  compile_service.busy = true;
  const Answer evicted = ask(1, background);
  const Answer kept = ask(2, background);
  EXPECT_EQ(job(evicted.job).state, cache::JobState::cancelled);
  EXPECT_EQ(job(kept.job).state, cache::JobState::queued);
}

TEST_F(WaitsTest, AClientWhoseEntryIsEvictedUnderItsTuneStartsOver) {
  options.max_store_bytes = 1;
  restart();
  compile_service.hold_tunes = true;
  auto answer = send(request(1, wait));
  ASSERT_TRUE(eventually([&] { return !compile_service.searches().empty(); }));
  ask(2, off);
  compile_service.hold_tunes = false;
  EXPECT_TRUE(answer.get().cached->entry.plan.tuned);
}

TEST_F(WaitsTest, ATuneThatFindsItsEntryGoneIsNoFailure) {
  compile_service.busy = true;
  const Answer answer = ask(8, background);
  daemon->catalog().discard(answer.cached->entry.key);
  compile_service.busy = false;
  EXPECT_TRUE(reaches(answer.job, cache::JobState::cancelled));
}

}  // namespace
}  // namespace kernmill::daemon
