// first_answer and tune for built-in operators.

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

Workload softmax(int64_t batch, int64_t length = 64) {
  return workload_of(fmt::format("'op': 'softmax', 'inputs': {{'x': [{}, {}]}}", batch, length));
}

Workload gradients(int64_t batch = 4) {
  return workload_of(
      fmt::format("'op': 'conv2d_grad', 'inputs': {{'x': [{}, 2, 8, 8], 'w': [2, 2, 3, 3]}}", batch));
}

int64_t tile_of(const TrialRequest& request) { return knob(request.candidate.plan.config, "tile"); }

class FirstAnswerTest : public CompilerTest {
 protected:
  Artifact neighbour(const Workload& workload, int64_t value, bool tuned = true) {
    const auto proposals = std::exchange(rules.proposals, {value});
    Artifact artifact = answer(workload).artifact;
    rules.proposals = proposals;
    artifact.plan.tuned = tuned;
    return artifact;
  }

  /// For consecutive lengths put into `form`, each with the last 16 as its neighbours.
  size_t compiles_for_a_hundred(int64_t start, std::string_view form, const SpaceFactory& spaces) {
    std::vector<Artifact> recent;
    for (int64_t length = start; length < start + 100; ++length) {
      const Workload workload = workload_of(fmt::format(fmt::runtime(form), length));
      recent.insert(recent.begin(),
                    first_answer({.workload = workload, .bench = bench, .spaces = spaces}, recent).artifact);
      recent.resize(std::min<size_t>(recent.size(), 16));
    }
    return bench.take_built().size();
  }

  void have_room_for(int64_t batch) {
    bench.on_trial = [batch](const TrialRequest& request) {
      if (request.workload.batch() > batch) throw Error(ErrorCode::device_busy, "no room");
      return TrialStatus::ok;
    };
  }
};

TEST_F(FirstAnswerTest, BuildsTheTopProposalsSourcesAtOnce) {
  Rendezvous both(2);
  bench.on_build = [&](const Source&, const std::stop_token&) {
    return both.meet() ? TrialStatus::ok : TrialStatus::timeout;
  };
  const auto [artifact, adapted] = answer(softmax(8));
  EXPECT_THAT(log(), ElementsAre("tile=1 ok"));
  EXPECT_FALSE(adapted || artifact.plan.tuned);
  EXPECT_EQ(artifact.plan.time_us, 10);
  EXPECT_EQ(artifact.plan.device.fingerprint, bench.info.fingerprint());
  EXPECT_EQ(*artifact.binaries.at(artifact.plan.launches[1].binary), "shared");
  EXPECT_EQ(Json(artifact.plan).get<Plan>().id(), artifact.plan.id());
}

TEST_F(FirstAnswerTest, GoesDownTheProposalsAndBuildsNothingTwice) {
  bench.on_build = [](const Source& source, const std::stop_token&) {
    return source.text.starts_with("out tile=1") ? TrialStatus::compile_error : TrialStatus::ok;
  };
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 2 ? TrialStatus::wrong_result : TrialStatus::ok;
  };
  EXPECT_EQ(answer(softmax(8)).artifact.plan.config, tile(3));
  EXPECT_THAT(log(), ElementsAre("tile=1 compile_error", "tile=2 wrong_result", "tile=3 ok"));
  EXPECT_EQ(bench.take_built().size(), 4);
}

TEST_F(FirstAnswerTest, GivesUpAfterASampleThatEndsWithTheLastProposal) {
  rules.largest_tile = 200;
  rules.proposals.resize(200);
  std::iota(rules.proposals.begin(), rules.proposals.end(), 1);
  bench.on_trial = [](const TrialRequest&) { return TrialStatus::launch_error; };
  const Error error = error_from([&] { answer(softmax(8)); });
  EXPECT_EQ(error.code(), ErrorCode::no_working_config);
  EXPECT_THAT(error.what(), HasSubstr("24 launch_error, as with tile=1: the verdict"));
  EXPECT_EQ(error.trials().back().config, tile(200));
}

TEST_F(FirstAnswerTest, AdaptsATunedNeighbourWithNoCompile) {
  const auto [artifact, adapted] =
      answer(softmax(7), {neighbour(softmax(8), 1, false), neighbour(softmax(10), 3)});
  EXPECT_TRUE(adapted);
  EXPECT_THAT(bench.take_built(), IsEmpty());
  EXPECT_THAT(log(), ElementsAre("tile=3 ok"));
  EXPECT_EQ(artifact.plan.launches[0].grid[0], 7);
  EXPECT_FALSE(artifact.plan.tuned);
}

TEST_F(FirstAnswerTest, LowersNoOtherLayersConfigurationIfItsOwnWasTuned) {
  const std::vector<Artifact> neighbours{neighbour(softmax(10), 3), neighbour(softmax(7, 128), 2)};
  std::vector<int64_t> lowered;
  rules.estimate = [&](int64_t value) {
    lowered.push_back(value);
    return 100.0;
  };
  EXPECT_TRUE(answer(softmax(7), neighbours).adapted);
  EXPECT_THAT(lowered, testing::AllOf(Contains(3), testing::Not(Contains(2))));
}

TEST_F(FirstAnswerTest, CompilesAfreshOnlyWhenTheBatchIsFarAndTheLossLarge) {
  const std::vector<Artifact> neighbours{neighbour(softmax(10), 3)};
  EXPECT_TRUE(answer(softmax(1000), neighbours).adapted);
  rules.estimate = [](int64_t value) { return 100.0 * value; };
  EXPECT_TRUE(answer(softmax(80), neighbours).adapted);
  EXPECT_FALSE(answer(softmax(81), neighbours).adapted);
  EXPECT_THAT(log(), ElementsAre("tile=1 ok"));

  bench.on_build = [](const Source&, const std::stop_token&) -> TrialStatus {
    throw Error(ErrorCode::no_device, "no compiler");
  };
  EXPECT_TRUE(answer(softmax(81), neighbours).adapted);
  EXPECT_EQ(error_from([&] { answer(softmax(10, 65), neighbours); }).code(), ErrorCode::no_device);
}

TEST_F(FirstAnswerTest, AnotherSizeStartsFromTheTunedConfigurationUnlessItLooksMuchWorse) {
  const std::vector<Artifact> neighbours{neighbour(softmax(10), 3)};
  EXPECT_FALSE(answer(softmax(10, 128), neighbours).adapted);
  EXPECT_THAT(bench.take_built(), ElementsAre("out tile=3 128 0"));
  rules.estimate = [](int64_t value) { return 100.0 * value; };
  EXPECT_EQ(answer(softmax(10, 128), neighbours).artifact.plan.config, tile(1));
}

TEST_F(FirstAnswerTest, RebuildsAnotherDriversBinariesIfTheyDoNotLoad) {
  Artifact old = neighbour(softmax(10), 3);
  for (auto& [sha256, bytes] : old.binaries) bytes = std::make_shared<std::string>("stale");
  bench.on_trial = [](const TrialRequest& request) {
    return *request.candidate.binaries.begin()->second == "stale" ? TrialStatus::launch_error
                                                                  : TrialStatus::ok;
  };
  EXPECT_FALSE(answer(softmax(10), {old}).adapted);
  EXPECT_THAT(log(), ElementsAre("tile=3 launch_error", "tile=3 ok"));
}

TEST_F(FirstAnswerTest, AHundredLengthsCostAFewCompiles) {
  const Workload any = softmax(1);
  for (const int64_t start : {1, 1000}) {
    // The shared kernel, three lengths, and four alignments.
    EXPECT_EQ(
        compiles_for_a_hundred(start, "'op': 'softmax', 'inputs': {{'x': [4, {0}]}}", task_for(any).spaces),
        8);
  }
}

TEST_F(FirstAnswerTest, TheLayersOfAModelKeepKernelsOfTheirOwn) {
  std::vector<Artifact> layers;
  for (const int64_t length : {256, 512, 768, 4096}) layers.push_back(neighbour(softmax(4, length), 1));
  for (const int64_t batch : {1, 2, 3}) layers.push_back(neighbour(softmax(batch, 1000), 1));
  EXPECT_EQ(answer(softmax(4, 1024), layers).artifact.plan.config, tile(1));
}

TEST_F(FirstAnswerTest, ChecksASmallerBatchWhenThereIsNoRoom) {
  have_room_for(30);
  const Artifact artifact = answer(softmax(100)).artifact;
  EXPECT_EQ(artifact.plan.validation.coverage, Validation::Coverage::reduced);
  EXPECT_EQ(artifact.plan.launches[0].grid[0], 100);
  EXPECT_EQ(artifact.plan.time_us, 40);

  const Workload workload = softmax(100);
  EXPECT_EQ(error_from([&] { revalidate(task_for(workload), artifact); }).code(), ErrorCode::device_busy);
  have_room_for(100);
  EXPECT_EQ(revalidate(task_for(workload), artifact).status, TrialStatus::ok);
  EXPECT_EQ(tune(task_for(workload), artifact, {}, kAmple).artifact.plan.validation.coverage,
            Validation::Coverage::full);
}

TEST_F(FirstAnswerTest, PassesNoRoomOnIfASmallerBatchProvesNothing) {
  have_room_for(0);
  EXPECT_EQ(error_from([&] { answer(softmax(100)); }).code(), ErrorCode::device_busy);
  have_room_for(30);
  rules.batch_is_constant = true;
  EXPECT_EQ(error_from([&] { answer(softmax(100)); }).code(), ErrorCode::device_busy);
  EXPECT_THAT(log(), IsEmpty());
}

TEST_F(FirstAnswerTest, RefusesWhatCouldNeverFitBeforeAnyCompile) {
  bench.info.limits.memory_bytes = 5000;
  bench.info.limits.max_buffer_bytes = 2000;
  const Error total = error_from([&] { answer(softmax(10)); });
  EXPECT_EQ(total.code(), ErrorCode::too_large);
  EXPECT_THAT(total.what(), testing::AllOf(HasSubstr("5120 bytes"), HasSubstr("5000 bytes")));
  EXPECT_THAT(error_from([&] { answer(softmax(8)); }).what(),
              testing::AllOf(HasSubstr("x takes 2048"), HasSubstr("2000 bytes")));
  EXPECT_THAT(bench.take_built(), IsEmpty());
}

TEST_F(FirstAnswerTest, AnEmptyResultIsTunedWithNoTrial) {
  EXPECT_TRUE(answer(softmax(0)).artifact.plan.tuned);
  EXPECT_TRUE(answer_and_tune(softmax(0)).artifact.plan.tuned);
  EXPECT_EQ(bench.trials, 0);
}

TEST_F(FirstAnswerTest, JoinsTwoOutputsOverSharedScratchInOneTrial) {
  rules.scratch = [](const std::string& output, int64_t) {
    return output == "dx" ? Shape{8, 64} : Shape{100};
  };
  const Artifact first = answer(gradients()).artifact;
  EXPECT_THAT(log(), ElementsAre("dw.tile=1 dx.tile=1 ok"));
  const Json plan = first.plan;
  EXPECT_EQ(plan["buffers"].size(), 7);
  EXPECT_EQ(first.plan.scratch_bytes(), 108);
  EXPECT_EQ(plan["launches"][0]["args"],
            json_of("[{'buffer': 'dx'}, {'buffer': 'scratch1'}, {'buffer': 'scratch0'}]"));
  EXPECT_EQ(plan["launches"][2]["args"], json_of("[{'buffer': 'dw'}, {'buffer': 'scratch0'}]"));
  EXPECT_TRUE(answer(gradients(7), {first}).adapted);

  constraints.max_scratch_bytes = 100;
  EXPECT_THAT(error_from([&] { answer(gradients()); }).what(), HasSubstr("108 bytes of scratch"));
}

// With the built-in spaces, whose generic kernels still depend on the sizes a little.
TEST_F(FirstAnswerTest, ADecodersHundredLengthsCostAtMostTwentyCompiles) {
  bench.info.limits = {.units = 132,
                       .max_block_threads = 1024,
                       .max_block = {1024, 1024, 64},
                       .max_grid = {1 << 30, 65535, 65535},
                       .max_shared_bytes = 49152,
                       .warp_size = 32};
  for (const std::string_view form :
       {"'op': 'softmax', 'inputs': {{'x': [1, 12, 1, {0}]}}",
        "'op': 'matmul', 'inputs': {{'a': [12, 1, {0}], 'b': [12, {0}, 64]}}"}) {
    EXPECT_LE(compiles_for_a_hundred(1, form, space_for), 20) << form;
  }
}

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

}  // namespace
}  // namespace kernmill::compiler
