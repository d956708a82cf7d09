#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using enum TuneMode;

using ResolverTest = DaemonTest;

void add_scratch(Plan& plan, int64_t bytes) {
  plan.buffers.push_back({{"scratch", DType::uint8, {bytes}}, Role::scratch});
}

TEST_F(ResolverTest, SixtyFourRequestsAtOnceShareOneCompilation) {
  compile_service.hold_misses = true;
  std::vector<std::future<Answer>> answers(64);
  for (auto& answer : answers) answer = send(request(8, off));
  compile_service.hold_misses = false;
  for (auto& answer : answers) EXPECT_EQ(answer.get().origin, Origin::compiled);
  EXPECT_EQ(compile_service.first_answers, 1);
  EXPECT_THAT(daemon->scheduler().jobs(), IsEmpty());
}

TEST_F(ResolverTest, ARestartCompilesNothingAgain) {
  const Answer before = ask(8, wait);
  restart();
  const Answer after = ask(8, wait);
  EXPECT_EQ(after.origin, Origin::cache);
  EXPECT_EQ(after.cached->plan_json, before.cached->plan_json);
  EXPECT_EQ(after.job, "");
  EXPECT_EQ(compile_service.first_answers, 1);
  EXPECT_EQ(daemon->resolver().hits(), 1);
}

TEST_F(ResolverTest, HitsAreAnsweredWhileAMissIsCompiled) {
  ask(8, off);
  compile_service.hold_misses = true;
  auto miss = send(request(9, off));
  EXPECT_EQ(ask(8, off).origin, Origin::cache);
  compile_service.hold_misses = false;
  EXPECT_EQ(miss.get().origin, Origin::adapted);
}

TEST_F(ResolverTest, ANewBatchStartsFromItsTunedNeighbour) {
  const Answer tuned = ask(8, wait);
  const Answer adapted = ask(9, background);
  EXPECT_EQ(adapted.origin, Origin::adapted);
  EXPECT_EQ(adapted.cached->entry.plan.launches[0].binary, tuned.cached->entry.plan.launches[0].binary);
  ASSERT_TRUE(reaches(adapted.job, cache::JobState::done));
  EXPECT_EQ(compile_service.searches().back().seeds, std::vector{tuned.cached->entry.plan.config});
}

TEST_F(ResolverTest, ANewDriverStartsFromTheOldOnesPlan) {
  const Answer old = ask(8, wait);
  compile_service.inventory.devices = {cache::hopper("590.0")};
  restart();
  const Answer answer = ask(8, off);
  EXPECT_EQ(answer.origin, Origin::adapted);
  EXPECT_NE(answer.cached->entry.key, old.cached->entry.key);
}

TEST_F(ResolverTest, AnOlderCompilersPlanIsServedAndTunedAgain) {
  const Answer old = ask(8, wait);
  daemon.reset();
  compile_service.compiler = "r2";
  compile_service.improves = false;
  restart();
  const Answer answer = ask(8, wait);
  EXPECT_EQ(answer.cached->plan_id, old.cached->plan_id);
  ASSERT_TRUE(reaches(answer.job, cache::JobState::done));
  const Answer later = ask(8, background);
  EXPECT_EQ(later.job, "");
  EXPECT_EQ(later.cached->plan_id, old.cached->plan_id);
}

TEST_F(ResolverTest, CachedOnlyCompilesAndQueuesNothing) {
  CompileRequest asked = request(8, background);
  asked.cached_only = true;
  EXPECT_EQ(refusal(send(asked)), ErrorCode::not_cached);
  EXPECT_EQ(compile_service.first_answers, 0);
  ask(8, off);
  EXPECT_EQ(send(asked).get().job, "");
  asked.tune = wait;
  EXPECT_EQ(refusal(send(asked)), ErrorCode::not_cached);
  EXPECT_THAT(daemon->scheduler().jobs(), IsEmpty());
}

TEST_F(ResolverTest, AFailureIsNotRemembered) {
  compile_service.failures_to_come = 1;
  EXPECT_EQ(refusal(send(request(8, off))), ErrorCode::device_busy);
  EXPECT_EQ(ask(8, off).origin, Origin::compiled);
}

TEST_F(ResolverTest, TooManyDistinctMissesAreTurnedAwayAndShutdownAnswersTheRest) {
  options.resolver = {.miss_threads = 1, .max_misses = 2};
  restart();
  ask(8, off);
  compile_service.hold_misses = true;
  auto first = send(request(1, off));
  auto second = send(request(2, off));
  auto joined = send(request(2, off));
  EXPECT_EQ(refusal(send(request(3, off))), ErrorCode::unavailable);
  EXPECT_EQ(joined.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  daemon->stop();
  for (auto* answer : {&first, &second, &joined})
    EXPECT_EQ(refusal(std::move(*answer)), ErrorCode::unavailable);
}

TEST_F(ResolverTest, APlanServesAnyStricterRequestThatItMeets) {
  compile_service.shape_first_answer = [](Plan& plan) { add_scratch(plan, 1000); };
  const Answer loose = ask(8, off);
  EXPECT_EQ(ask(8, off, {.features = {}, .max_scratch_bytes = 1000}).cached, loose.cached);
  compile_service.shape_first_answer = [](Plan&) {};
  EXPECT_EQ(ask(8, off, {.max_scratch_bytes = 999}).cached->entry.plan.scratch_bytes(), 0);
}

TEST_F(ResolverTest, APlanThatNeedsAFeatureIsKeptFromThoseWithoutIt) {
  compile_service.shape_first_answer = [](Plan& plan) { plan.required = {"tensor_map"}; };
  const Answer with = ask(8, off);
  EXPECT_EQ(ask(8, off, {.features = {"tensor_map", "yet_to_be_invented"}}).cached, with.cached);
  compile_service.shape_first_answer = [](Plan&) {};
  EXPECT_THAT(ask(8, off, {.features = {}}).cached->entry.plan.required, IsEmpty());
}

TEST_F(ResolverTest, AWobblingCapIsAHitAndAFarLooserOneIsSearchedAfresh) {
  const Answer capped = ask(8, off, {.max_scratch_bytes = 1000});
  EXPECT_EQ(ask(8, off, {.max_scratch_bytes = 1100}).cached, capped.cached);
  EXPECT_EQ(ask(8, off, {.max_scratch_bytes = 900}).cached, capped.cached);
  CompileRequest uncapped = request(8, off);
  uncapped.cached_only = true;
  EXPECT_EQ(send(uncapped).get().cached, capped.cached);
  EXPECT_EQ(ask(8, off).origin, Origin::adapted);
}

TEST_F(ResolverTest, ATuneOfABorrowedEntryCannotBreakTheBorrowersCap) {
  compile_service.shape_tuned = [](Plan& plan, const Constraints& constraints) {
    if (!constraints.max_scratch_bytes) add_scratch(plan, 4096);
  };
  const Constraints capped{.max_scratch_bytes = 0};
  const std::string borrowed = ask(8, off).cached->entry.key;
  ASSERT_TRUE(daemon->resolver().try_hit({borrowed, capped, off}));
  const Plan plan = ask(8, wait, capped).cached->entry.plan;
  EXPECT_TRUE(plan.tuned);
  EXPECT_EQ(plan.scratch_bytes(), 0);
  EXPECT_FALSE(daemon->resolver().try_hit({borrowed, capped, off}));
}

TEST_F(ResolverTest, AShortcutNeverSkipsQueueingOrWaiting) {
  const std::string key = ask(8, off).cached->entry.key;
  Resolver& resolver = daemon->resolver();
  EXPECT_TRUE(resolver.try_hit({.key = key, .tune = off}));
  EXPECT_FALSE(resolver.try_hit({.key = key, .tune = background}));
  EXPECT_FALSE(resolver.try_hit({.key = key, .tune = wait}));
  const Answer tuned = ask(8, wait);
  EXPECT_EQ(resolver.try_hit({.key = key, .tune = wait}).value().cached, tuned.cached);
  daemon->catalog().remove(key);
  EXPECT_FALSE(resolver.try_hit({.key = key, .tune = off}));
}

TEST_F(ResolverTest, APollEndsWithABetterPlanOrWithItsTime) {
  const Answer first = running_tune(8);
  CompileRequest poll = request(8, background);
  poll.better_than = first.cached->plan_id;
  std::stop_source time_is_up;
  auto impatient = send(poll, time_is_up.get_token());
  auto patient = send(poll);
  time_is_up.request_stop();
  EXPECT_EQ(impatient.get().cached, first.cached);
  compile_service.hold_tunes = false;
  EXPECT_TRUE(patient.get().cached->entry.plan.tuned);
}

TEST_F(ResolverTest, AnEntryWhoseBinaryIsDamagedIsMadeAgain) {
  ask(8, off);
  cache::Batch damage;
  damage.put("binary/" + sha256("first"), "f1rst");
  database->write(damage);
  EXPECT_EQ(daemon->catalog().binary(sha256("first")), nullptr);
  EXPECT_EQ(ask(8, off).origin, Origin::compiled);
  EXPECT_EQ(*daemon->catalog().binary(sha256("first")), "first");
}

TEST_F(ResolverTest, AReducedPlanIsCheckedInFullOnceThereIsRoom) {
  int checks = 0;
  compile_service.shape_first_answer = [](Plan& plan) {
    plan.validation.coverage = Validation::Coverage::reduced;
  };
  compile_service.full_check = [&] {
    if (++checks < 5) throw Error(ErrorCode::device_busy, "no room");
    return compiler::Verdict{.time_us = 40};
  };
  CompileRequest poll = request(8, off);
  poll.better_than = send(poll).get().cached->plan_id;
  EXPECT_EQ(send(poll).get().cached->entry.plan.validation.coverage, Validation::Coverage::full);
  EXPECT_THAT(daemon->catalog().store().reduced_keys({}, 1), IsEmpty());
}

TEST_F(ResolverTest, AReducedPlanThatIsWrongInFullIsDiscarded) {
  compile_service.shape_first_answer = [](Plan& plan) {
    plan.validation.coverage = Validation::Coverage::reduced;
  };
  compile_service.full_check = [] { return compiler::Verdict{.status = TrialStatus::wrong_result}; };
  const std::string key = ask(8, off).cached->entry.key;
  EXPECT_TRUE(eventually([&] { return !daemon->catalog().find(key); }));
}

class DevicesTest : public testing::Test {
 protected:
  DevicesTest() {
    DeviceInfo twin = cache::hopper();
    twin.id = "opencl:1";
    twin.backend = Backend::opencl;
    compile_service.inventory = {
        {{.id = "opencl:0", .name = "cpu-skylake", .is_cpu = true, .limits = {.units = 999}},
         twin,
         cache::hopper()},
        {"install libnvrtc"}};
  }

  FakeCompileService compile_service;
};

TEST_F(DevicesTest, KnowsEveryWayToNameADevice) {
  const Devices devices(compile_service, "all");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"auto", "cuda:0"},
      {"opencl", "opencl:1"},
      {"opencl:0", "opencl:0"},
      {"NVIDIA H100 80GB HBM3", "cuda:0"},
      {"h100", "cuda:0"},
      {cache::hopper().uuid, "cuda:0"},
      {"0A1B2C3D000011112222333344445555", "cuda:0"},
      {compile_service.inventory.devices[1].fingerprint(), "opencl:1"}};
  for (const auto& [selector, id] : cases)
    EXPECT_EQ(devices.select(selector, cache::dense(1)).id, id) << selector;
}

TEST_F(DevicesTest, ARefusalSaysWhatThereIsAndWhatToInstall) {
  const Devices devices(compile_service, "all");
  for (const char* selector : {"cuda:1", "h10", ""}) {
    EXPECT_THAT(
        [&] { devices.select(selector, cache::dense(1)); },
        ThrowsMessage<Error>(AllOf(HasSubstr("opencl:0 (cpu-skylake)"), HasSubstr("install libnvrtc"))));
  }
}

TEST_F(DevicesTest, TheOperatorCanNarrowTheChoice) {
  EXPECT_EQ(Devices(compile_service, "opencl:0, opencl:1").select("auto", cache::dense(1)).id, "opencl:1");
  EXPECT_THAT(Devices(compile_service, "none").all(), IsEmpty());
  EXPECT_THAT([&] { Devices(compile_service, "cuda:0,cuda:7"); }, ThrowsMessage<Error>(HasSubstr("cuda:7")));
}

TEST_F(DevicesTest, AUsersKernelGoesToADeviceThatItHasASourceFor) {
  const Workload custom =
      Workload::parse(parse_json(R"({"op": "custom", "kernel": "k", "source": {"opencl": "x"},
      "args": [{"name": "out", "role": "output", "dtype": "float32", "shape": [4]}], "grid": [1], "block": [4]})"));
  const Devices devices(compile_service, "all");
  EXPECT_EQ(devices.select("auto", custom).id, "opencl:1");
  EXPECT_THAT([&] { devices.select("cuda", custom); }, ThrowsMessage<Error>(HasSubstr("no cuda source")));
}

TEST(BoundedMap, EvictsWhatIsNotUsed) {
  BoundedMap<int> map(3500);
  for (int i = 0; i < 10; ++i) {
    map.put(std::to_string(i), std::make_shared<int>(i), 900);
    EXPECT_TRUE(map.find("0"));
  }
  EXPECT_FALSE(map.find("7"));
  EXPECT_EQ(*map.find("9"), 9);
  map.put("9", std::make_shared<int>(0), 9000);
  EXPECT_FALSE(map.find("9"));
}

}  // namespace
}  // namespace kernmill::daemon
