// tune() for built-in operators.

#include <numeric>
#include <set>
#include <thread>

#include "tests/tune/fakes.hpp"

namespace kernmill::compiler {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class TuneTest : public CompilerTest {
 protected:
  /// Gives a space that no test spends.
  void widen() {
    rules.largest_tile = 1'000'000;
    rules.proposals.resize(100'000);
    for (size_t i = 0; i < rules.proposals.size(); ++i) rules.proposals[i] = 1 + 10 * static_cast<int64_t>(i);
  }
};

TEST_F(TuneTest, TriesSeedsThenProposalsThenNeighboursAndReportsEach) {
  bench.width = 1;
  rules = {.proposals = {1, 4}, .largest_tile = 7};
  bench.time_us = [](const Config& config) { return 100.0 - 10 * knob(config, "tile"); };
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 3 ? TrialStatus::crashed : TrialStatus::ok;
  };
  const auto [artifact, improved, speedup] = answer_and_tune(softmax(8), kAmple, {tile(99), tile(5)});
  EXPECT_TRUE(improved && artifact.plan.tuned);
  EXPECT_EQ(artifact.plan.config, tile(7));
  EXPECT_EQ(artifact.plan.time_us, 30);
  EXPECT_EQ(speedup, 3);
  const std::vector<std::string> lines = log();
  EXPECT_THAT(std::vector(lines.begin(), lines.begin() + 3),
              ElementsAre("tile=1 ok", "tile=5 ok", "tile=4 ok"));
  EXPECT_THAT(log(),
              UnorderedElementsAre("tile=0 rejected", "tile=1 ok", "tile=2 ok", "tile=3 crashed", "tile=4 ok",
                                   "tile=5 ok", "tile=6 ok", "tile=7 ok", "tile=8 rejected"));
  EXPECT_EQ(bench.take_built().size(), 8);
}

TEST_F(TuneTest, AFastButWrongCandidateNeverWins) {
  bench.time_us = [](const Config& config) { return 10.0 / knob(config, "tile"); };
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 3 ? TrialStatus::wrong_result : TrialStatus::ok;
  };
  EXPECT_EQ(answer_and_tune(softmax(8)).artifact.plan.config, tile(2));
}

TEST_F(TuneTest, OnlyAPairedBenchmarkReplacesTheIncumbent) {
  bench.time_us = [](const Config& config) { return 10 - 0.1 * knob(config, "tile"); };
  bench.paired_time_us = [](const Config& config) { return 10.0 + knob(config, "tile"); };
  const auto [artifact, improved, speedup] = answer_and_tune(softmax(8));
  EXPECT_FALSE(improved);
  EXPECT_EQ(speedup, 1);
  EXPECT_TRUE(artifact.plan.tuned);
  EXPECT_EQ(artifact.plan.config, tile(1));
  EXPECT_EQ(bench.paired_benchmarks, 2);

  bench.paired_time_us = [](const Config& config) {
    return knob(config, "tile") == 2 ? 5.0 : 10.0 - knob(config, "tile");
  };
  EXPECT_EQ(answer_and_tune(softmax(8)).artifact.plan.config, tile(2));
}

TEST_F(TuneTest, ALoadThatComesOrGoesNeitherFakesAWinNorHidesOne) {
  rules = {.proposals = {1, 2, 3, 4}, .largest_tile = 4};
  const auto under_load = [this](std::set<int64_t> slowed) {
    bench.time_us = [this, slowed = std::move(slowed)](const Config& config) {
      return bench.paired_time_us(config) * (slowed.contains(knob(config, "tile")) ? 2.25 : 1);
    };
    return answer_and_tune(softmax(8));
  };
  bench.paired_time_us = [](const Config&) { return 4.0; };
  const Tuned kept = under_load({1, 2});
  EXPECT_FALSE(kept.improved);
  EXPECT_EQ(kept.artifact.plan.time_us, 4);

  bench.paired_time_us = [](const Config& config) { return knob(config, "tile") == 2 ? 3.2 : 4.0; };
  for (const Tuned& tuned : {under_load({1, 2}), under_load({2, 3, 4})}) {
    EXPECT_EQ(tuned.artifact.plan.config, tile(2));
    EXPECT_DOUBLE_EQ(tuned.speedup, 1.25);
  }
}

TEST_F(TuneTest, DropsEveryPlanThatALaterOneShowsToBeWrong) {
  bench.width = 1;
  bench.time_us = [](const Config& config) { return 10.0 * knob(config, "tile"); };
  bench.oracle_error = [](const TrialRequest& request) {
    return tile_of(request) == 3 && request.oracle != nullptr ? "out[5] is 0" : "";
  };
  const Tuned tuned = answer_and_tune(softmax(8));
  EXPECT_TRUE(tuned.improved);
  EXPECT_EQ(tuned.artifact.plan.config, tile(3));
  EXPECT_THAT(log(), testing::IsSupersetOf({"tile=1 wrong_result", "tile=2 wrong_result"}));
}

TEST_F(TuneTest, SaysSoIfTheReferenceLeftEveryElementOpen) {
  bench.conclusive = false;
  EXPECT_EQ(answer(softmax(8)).artifact.plan.validation.against, Validation::Against::nothing);
  EXPECT_EQ(answer_and_tune(softmax(8)).artifact.plan.validation.against, Validation::Against::nothing);
}

TEST_F(TuneTest, ReplacesAnIncumbentThatNowFails) {
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.time_us = [](const Config& config) { return 10.0 * knob(config, "tile"); };
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 1 ? TrialStatus::wrong_result : TrialStatus::ok;
  };
  const Tuned tuned = tune(task_for(workload), first, {}, kAmple);
  EXPECT_TRUE(tuned.improved);
  EXPECT_EQ(tuned.artifact.plan.config, tile(2));
}

TEST_F(TuneTest, BuildsOnEveryThreadAtOnce) {
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.width = 16;
  rules.largest_tile = 17;
  rules.proposals.resize(17);
  std::iota(rules.proposals.begin(), rules.proposals.end(), 1);
  Rendezvous all(16);
  bench.on_build = [&](const Source&, const std::stop_token&) {
    return all.meet() ? TrialStatus::ok : TrialStatus::timeout;
  };
  tune(task_for(workload), first, {}, kAmple);
  EXPECT_THAT(log(), testing::Not(Contains(HasSubstr("timeout"))));
  EXPECT_THAT(log(), Contains("tile=17 ok"));
}

TEST_F(TuneTest, AbandonsItsBuildsAtTheBudget) {
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.on_build = [](const Source&, const std::stop_token& stop) -> TrialStatus {
    while (!stop.stop_requested()) std::this_thread::sleep_for(1ms);
    throw Error(ErrorCode::cancelled, "abandoned");
  };
  const Tuned tuned = tune(task_for(workload), first, {}, 20ms);
  EXPECT_TRUE(tuned.artifact.plan.tuned);
  EXPECT_FALSE(tuned.improved);
}

TEST_F(TuneTest, OnACpuItAwaitsABuildThatOutlastsTheBudget) {
  bench.info.is_cpu = true;
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.time_us = [](const Config& config) { return 10.0 / knob(config, "tile"); };
  bench.on_build = [](const Source&, const std::stop_token&) {
    std::this_thread::sleep_for(800ms);
    return TrialStatus::ok;
  };
  EXPECT_TRUE(tune(task_for(workload), first, {}, 300ms).improved);
}

TEST_F(TuneTest, TriesAFewPastTheBudgetIfItGetsOnlySpareTime) {
  bench.info.is_cpu = true;
  bench.width = 1;
  rules = {.proposals = {1, 2, 3, 4, 5, 6, 7, 8, 9}, .largest_tile = 9};
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.on_build = [](const Source&, const std::stop_token&) {
    std::this_thread::sleep_for(150ms);
    return TrialStatus::ok;
  };
  bench.spare_time = true;
  Task task = task_for(workload);
  int trials = 0;
  task.on_trial = [&](const Trial&) { ++trials; };
  tune(task, first, {}, 1ms);
  EXPECT_EQ(trials, 5) << "the incumbent, and four others";
}

TEST_F(TuneTest, TurnsToTheWinnersNeighboursBeforeTheProposalsRunOut) {
  widen();
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.on_trial = [](const TrialRequest&) {
    std::this_thread::sleep_for(1ms);
    return TrialStatus::ok;
  };
  Task task = task_for(workload);
  task.on_trial = [this](const Trial& trial) {
    if (trial.config == tile(2)) stopper.request_stop();
  };
  EXPECT_EQ(error_from([&] { tune(task, first, {}, 3s); }).code(), ErrorCode::cancelled);
}

TEST_F(TuneTest, NeitherGivingWayNorAHangUsesUpTheBudget) {
  bench.width = 1;
  rules = {.proposals = {1, 2, 3, 4, 5, 6}, .largest_tile = 6};
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.on_trial = [](const TrialRequest& request) {
    if (tile_of(request) != 3) return TrialStatus::ok;
    std::this_thread::sleep_for(1200ms);
    return TrialStatus::timeout;
  };
  Task task = task_for(workload);
  task.give_way = [pause = 1200ms]() mutable { std::this_thread::sleep_for(std::exchange(pause, 0ms)); };
  tune(task, first, {}, 1s);
  EXPECT_THAT(log(), Contains("tile=6 ok"));
}

TEST_F(TuneTest, ATransientFailureIsNotTheCandidatesFault) {
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  bench.on_build = [](const Source&, const std::stop_token&) -> TrialStatus {
    throw Error(ErrorCode::unavailable, "killed");
  };
  EXPECT_EQ(error_from([&] { tune(task_for(workload), first, {}, kAmple); }).code(), ErrorCode::unavailable);
  EXPECT_THAT(log(), testing::Not(Contains(HasSubstr("tile=2"))));
}

TEST_F(TuneTest, SkipsACandidateWhoseScratchHasNoRoom) {
  rules.scratch = [](const std::string&, int64_t value) { return Shape{value == 2 ? 1000 : 10}; };
  bench.on_trial = [](const TrialRequest& request) {
    if (request.candidate.plan.scratch_bytes() > 10) throw Error(ErrorCode::device_busy, "no room");
    return TrialStatus::ok;
  };
  answer_and_tune(softmax(8));
  EXPECT_THAT(log(), testing::IsSupersetOf({"tile=2 rejected", "tile=3 ok"}));
}

TEST_F(TuneTest, SearchesTwoOutputsApartAndTriesTheWholeAgain) {
  bench.time_us = [](const Config& config) {
    return config.contains("tile") ? 10.0 / knob(config, "tile")
                                   : 10.0 / knob(config, "dx.tile") + 10.0 / knob(config, "dw.tile");
  };
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 3 && request.workload.outputs().front().name == "dw"
               ? TrialStatus::wrong_result
               : TrialStatus::ok;
  };
  const Tuned tuned = answer_and_tune(gradients());
  EXPECT_TRUE(tuned.improved);
  EXPECT_EQ(tuned.artifact.plan.launches.size(), 4);
  EXPECT_THAT(log(), Contains("dw.tile=3 wrong_result"));
  EXPECT_EQ(log().back(), "dw.tile=2 dx.tile=3 ok");

  bench.on_trial = [](const TrialRequest& request) {
    return knob(request.candidate.plan.config, "dx.tile") > 1 ? TrialStatus::wrong_result : TrialStatus::ok;
  };
  EXPECT_FALSE(answer_and_tune(gradients()).improved);
}

TEST_F(CompilerTest, AFailedRebuildSaysHowTheOutdatedPlanItselfDoes) {
  const Workload workload = softmax(8);
  Artifact outdated = answer(workload).artifact;
  outdated.source_digests.assign(outdated.source_digests.size(), "older");
  bench.on_build = [](const Source&, const std::stop_token&) { return TrialStatus::crashed; };
  const Error error = error_from([&] { tune(task_for(workload), outdated, {}, kAmple); });
  ASSERT_GT(error.trials().size(), 1);
  EXPECT_EQ(error.trials().front().config, outdated.plan.config);
  EXPECT_EQ(error.trials().front().status, TrialStatus::ok);
}

TEST_F(TuneTest, TellsTheBenchWhichPlansHavePassedBefore) {
  std::vector<int64_t> passed_before;
  bench.on_trial = [&](const TrialRequest& request) {
    if (request.passed_before) passed_before.push_back(tile_of(request));
    return TrialStatus::ok;
  };
  const Workload workload = softmax(8);
  const Artifact first = answer(workload).artifact;
  EXPECT_TRUE(answer(softmax(7), {first}).adapted);
  EXPECT_THAT(passed_before, IsEmpty());
  revalidate(task_for(workload), first);
  tune(task_for(workload), first, {}, kAmple);
  EXPECT_THAT(passed_before, ElementsAre(1, 1));
}

}  // namespace
}  // namespace kernmill::compiler
