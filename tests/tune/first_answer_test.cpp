// first_answer() for built-in operators.

#include <numeric>
#include <utility>

#include "tests/tune/fakes.hpp"

namespace kernmill::compiler {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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

}  // namespace
}  // namespace kernmill::compiler
