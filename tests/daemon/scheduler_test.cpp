#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using enum TuneMode;

class SchedulerTest : public DaemonTest {
 protected:
  bool pauses_for(const std::string& id, const std::string& words) {
    return eventually([&] { return job(id).message.find(words) != std::string::npos; });
  }

  /// Leaves the store as a kill in the middle of the job's search would.
  void kill_during(const std::string& id, int attempt) {
    cache::Job killed = job(id);
    killed.state = cache::JobState::running;
    killed.attempts = attempt;
    daemon.reset();
    cache::JobTable(*database).save(killed);
  }
};

TEST_F(SchedulerTest, ABackgroundTuneReplacesThePlanAndKeepsTheOldOneFetchable) {
  const Answer first = running_tune(8);
  EXPECT_FALSE(first.cached->entry.plan.tuned);
  EXPECT_EQ(ask(8, background).job, first.job);
  compile_service.hold_tunes = false;
  ASSERT_TRUE(reaches(first.job, cache::JobState::done));

  const Answer better = ask(8, background);
  EXPECT_EQ(better.job, "");
  EXPECT_EQ(better.cached->plan_id, job(first.job).plan);
  EXPECT_EQ(better.cached->entry.generation, first.cached->entry.generation + 1);
  EXPECT_TRUE(daemon->catalog().store().plan(first.cached->plan_id));
  EXPECT_TRUE(daemon->catalog().binary(sha256("first")));
}

TEST_F(SchedulerTest, WithoutAWinThePlanIsMarkedTunedAndKeepsItsLaunches) {
  compile_service.improves = false;
  const Entry entry = ask(8, wait).cached->entry;
  EXPECT_TRUE(entry.plan.tuned);
  EXPECT_EQ(entry.plan.launches[0].binary, sha256("first"));
  EXPECT_EQ(entry.generation, 1);
}

TEST_F(SchedulerTest, AJobHasEachConfigurationOnceTheFirstAnswersIncluded) {
  const Answer answer = ask(8, wait);
  EXPECT_EQ(answer.origin, Origin::compiled);
  const auto trials = daemon->scheduler().trials(job(answer.job));
  ASSERT_THAT(trials, SizeIs(5));
  EXPECT_EQ(trials[0].config.at("code"), KnobValue("first"));
  EXPECT_EQ(job(answer.job).failed_count, 3);
  EXPECT_THAT(daemon->catalog().store().trials(answer.cached->entry.key), SizeIs(5));
}

TEST_F(SchedulerTest, TheMostRequestedGoesFirst) {
  compile_service.busy = true;
  std::string last;
  for (const int64_t batch : {1, 2, 3, 4, 3, 2, 3, 5}) last = ask(batch, background).job;
  compile_service.busy = false;
  ASSERT_TRUE(reaches(last, cache::JobState::done));
  EXPECT_THAT(batches_tuned(), ElementsAre(3, 2, 1, 4, 5));
}

TEST_F(SchedulerTest, AFloodOfShapesDropsTheLeastRequested) {
  options.scheduler.limits = {.active = 3, .ended = 4};
  restart();
  compile_service.busy = true;
  ask(1, background);
  const std::string popular = ask(1, background).job;
  for (int64_t batch = 2; batch < 20; ++batch) ask(batch, background);
  EXPECT_EQ(job(popular).state, cache::JobState::queued);
  EXPECT_EQ(daemon->scheduler().count(cache::JobState::queued), 3);
  EXPECT_THAT(cache::JobTable(*database).all(), SizeIs(7));
  EXPECT_TRUE(ask(20, wait).cached->entry.plan.tuned);
}

TEST_F(SchedulerTest, TuningWaitsForAQuietDeviceUnlessSomeoneWaitsForIt) {
  options.scheduler.quiet = std::chrono::hours(1);
  restart();
  const Answer answer = ask(8, background);
  ask(9, wait);
  EXPECT_THAT(batches_tuned(), ElementsAre(9));
  EXPECT_THAT(job(answer.job).message, HasSubstr("new workloads"));

  CompileRequest waiting = request(8, wait);
  waiting.budget_s = 0.5;
  EXPECT_EQ(send(waiting).get().job, answer.job);
  EXPECT_EQ(compile_service.searches().back().budget_s, 0.5);
}

TEST_F(SchedulerTest, AWorkloadInDemandIsNotHeldBackForEver) {
  options.scheduler.quiet = std::chrono::hours(1);
  options.scheduler.max_delay = {};
  restart();
  ask(9, background);
  ask(8, background);
  EXPECT_TRUE(reaches(ask(8, background).job, cache::JobState::done));
  EXPECT_THAT(batches_tuned(), ElementsAre(8));
}

TEST_F(SchedulerTest, ARunningTuneGivesWayToAMissAndItsClockStops) {
  const Answer tuning = running_tune(8);
  compile_service.hold_misses = true;
  auto miss = send(request(9, off));
  ASSERT_TRUE(pauses_for(tuning.job, "new workloads"));
  const double searched_s = job(tuning.job).searched_s;
  ask(8, off);
  EXPECT_EQ(job(tuning.job).searched_s, searched_s);
  compile_service.hold_misses = false;
  EXPECT_EQ(miss.get().origin, Origin::adapted);
  compile_service.hold_tunes = false;
  EXPECT_TRUE(reaches(tuning.job, cache::JobState::done));
}

TEST_F(SchedulerTest, TuningPausesForOtherProgramsUntilSomeoneWaits) {
  const Answer tuning = running_tune(8);
  compile_service.busy = true;
  ASSERT_TRUE(pauses_for(tuning.job, "other programs"));
  compile_service.hold_tunes = false;
  EXPECT_EQ(ask(8, wait).job, tuning.job);
  EXPECT_THAT(batches_tuned(), ElementsAre(8));
}

TEST_F(SchedulerTest, AWaiterInterruptsABackgroundTuneWhichResumesFromItsBest) {
  const Answer tuning = running_tune(8);
  auto waiter = send(request(9, wait));
  ASSERT_TRUE(eventually([&] { return compile_service.searches().size() == 2; }));
  compile_service.hold_tunes = false;
  EXPECT_TRUE(waiter.get().cached->entry.plan.tuned);
  ASSERT_TRUE(reaches(tuning.job, cache::JobState::done));
  EXPECT_THAT(batches_tuned(), ElementsAre(8, 9, 8));
  EXPECT_EQ(compile_service.searches().back().seeds.at(0), (Config{{"code", "best for 8"}}));
  EXPECT_EQ(job(tuning.job).attempts, 1);
  EXPECT_EQ(job(tuning.job).trial_count, 5);
}

TEST_F(SchedulerTest, AWaiterWhoLeavesNoLongerOverridesThePause) {
  compile_service.busy = true;
  compile_service.hold_tunes = true;
  const std::string id = ask(8, background).job;
  std::stop_source hang_up;
  auto waiter = send(request(8, wait), hang_up.get_token());
  ASSERT_TRUE(reaches(id, cache::JobState::running));
  hang_up.request_stop();
  EXPECT_EQ(refusal(std::move(waiter)), ErrorCode::unavailable);
  EXPECT_TRUE(pauses_for(id, "other programs"));
}

TEST_F(SchedulerTest, ACancelledJobTellsItsWaitersAndHitsDoNotBringItBack) {
  const Answer first = running_tune(8);
  auto waiter = send(request(8, wait));
  EXPECT_EQ(daemon->scheduler().cancel(first.job).value().state, cache::JobState::cancelled);
  EXPECT_EQ(refusal(std::move(waiter)), ErrorCode::cancelled);
  const Answer after = ask(8, background);
  EXPECT_EQ(after.job, "");
  EXPECT_EQ(after.cached, first.cached);
  compile_service.hold_tunes = false;
  EXPECT_TRUE(ask(8, wait).cached->entry.plan.tuned);
}

TEST_F(SchedulerTest, ATransientFailureIsTriedAgainUpToACap) {
  ask(8, off);
  ask(9, off);
  compile_service.failures_to_come = 2;
  const std::string id = ask(8, background).job;
  EXPECT_TRUE(reaches(id, cache::JobState::done));
  EXPECT_EQ(job(id).attempts, 3);

  compile_service.failures_to_come = 3;
  EXPECT_EQ(refusal(send(request(9, wait))), ErrorCode::device_busy);
  EXPECT_TRUE(ask(9, wait).cached->entry.plan.tuned);
}

TEST_F(SchedulerTest, ALastingFailureEndsTheJobAndKeepsThePlan) {
  const Answer first = ask(8, off);
  compile_service.failure = ErrorCode::no_working_config;
  compile_service.failures_to_come = 2;
  const std::string id = ask(8, background).job;
  ASSERT_TRUE(reaches(id, cache::JobState::failed));
  EXPECT_EQ(job(id).attempts, 1);
  EXPECT_EQ(job(id).message, "as told");
  EXPECT_EQ(ask(8, background).cached, first.cached);
}

TEST_F(SchedulerTest, APlanThatFailsInItsOwnTuneIsNoLongerServed) {
  compile_service.shape_first_answer = [](Plan& plan) { plan.config = {{"TILE", 2048}}; };
  const std::string key = ask(8, off).cached->entry.key;
  compile_service.failure = ErrorCode::no_working_config;
  compile_service.failures_to_come = 1;
  ASSERT_TRUE(reaches(ask(8, background).job, cache::JobState::failed));
  EXPECT_FALSE(daemon->catalog().find(key));
}

TEST_F(SchedulerTest, AShutdownCostsAJobNoAttempt) {
  const std::string id = running_tune(8).job;
  ask(8, background);
  daemon.reset();
  compile_service.hold_tunes = false;
  restart();
  ASSERT_TRUE(reaches(id, cache::JobState::done));
  EXPECT_EQ(job(id).attempts, 1);
  EXPECT_EQ(job(id).requests, 2);
}

TEST_F(SchedulerTest, AJobResumesAfterAKill) {
  const std::string id = running_tune(8).job;
  kill_during(id, 2);
  compile_service.hold_tunes = false;
  restart();
  ASSERT_TRUE(reaches(id, cache::JobState::done));
  EXPECT_EQ(job(id).attempts, 3);
}

TEST_F(SchedulerTest, AJobThatKeepsKillingTheDaemonIsGivenUp) {
  const std::string id = running_tune(8).job;
  kill_during(id, 3);
  restart();
  EXPECT_EQ(job(id).state, cache::JobState::failed);
  EXPECT_EQ(ask(8, background).job, "");
}

TEST_F(SchedulerTest, AJobForAnotherDriverIsDroppedAtTheStart) {
  const std::string id = running_tune(8).job;
  daemon.reset();
  compile_service.inventory.devices = {cache::hopper("590.0")};
  restart();
  EXPECT_EQ(job(id).state, cache::JobState::cancelled);
}

TEST_F(SchedulerTest, APinnedPlanIsNotReplacedEvenByATuneUnderWay) {
  const Answer first = running_tune(8);
  daemon->catalog().set_pinned(first.cached->entry.key, true);
  compile_service.hold_tunes = false;
  ASSERT_TRUE(eventually([&] { return job(first.job).ended(); }));
  const Answer after = ask(8, wait);
  EXPECT_EQ(after.cached->plan_id, first.cached->plan_id);
  EXPECT_EQ(after.job, "");
}

TEST_F(SchedulerTest, ATuneUnderWayDoesNotBringADeletedEntryBack) {
  const Answer first = running_tune(8);
  daemon->catalog().remove(first.cached->entry.key);
  compile_service.hold_tunes = false;
  ASSERT_TRUE(eventually([&] { return job(first.job).ended(); }));
  EXPECT_THAT(daemon->catalog().store().keys({}, 1), IsEmpty());
  EXPECT_NE(ask(8, background).job, "");
}

TEST_F(SchedulerTest, TwoBackEndsOfOneGpuTakeTurnsAndAnotherGpuDoesNot) {
  DeviceInfo twin = cache::hopper();
  twin.id = "opencl:0";
  twin.backend = Backend::opencl;
  DeviceInfo other = cache::hopper();
  other.id = "cuda:1";
  other.uuid = "GPU-other";
  compile_service.inventory.devices = {cache::hopper(), twin, other};
  restart();
  running_tune(8);
  const std::string same = send({make_target(cache::dense(9), twin, {})}).get().job;
  const std::string apart = send({make_target(cache::dense(10), other, {})}).get().job;
  ASSERT_TRUE(eventually([&] { return testing::Value(batches_tuned(), Contains(10)); }));
  EXPECT_EQ(job(apart).device, "cuda:1");
  EXPECT_EQ(job(same).state, cache::JobState::queued);
}

}  // namespace
}  // namespace kernmill::daemon
