// The space of a user's kernel, and how its configurations are checked.

#include <map>
#include <set>

#include "tests/tune/fakes.hpp"

namespace kernmill::compiler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

/// With a JSON merge patch applied.
Workload kernel(const std::string& patch = "") {
  Json json =
      json_of(R"({'op': 'custom', 'kernel': 'add', 'source': {'opencl': 'for opencl', 'cuda': 'for cuda'},
    'params': {'n': 1000}, 'knobs': {'TILE': [32, 64, 256, 1024, 2048]}, 'grid': ['ceil_div(n, TILE)'], 'block': ['TILE'],
    'args': [{'name': 'out', 'role': 'inout', 'shape': ['n']}, {'name': 'n', 'dtype': 'int32', 'value': 'n'}]})");
  json.merge_patch(json_of('{' + patch + '}'));
  return Workload::parse(json);
}

const std::string kBuiltInReference =
    "'reference': {'op': 'elementwise', 'inputs': {'out': ['n']}, 'expr': 'out + 1'}";
const std::string kReferenceKernel =
    "'reference': {'op': 'custom', 'kernel': 'slow', 'source': {'opencl': 'plain'}, 'grid': 1, 'block': 1,"
    "'args': [{'name': 'out', 'role': 'inout', 'shape': ['n']}]}";

Config with_tile(int64_t value) { return {{"TILE", value}}; }

class CustomTest : public CompilerTest {
 protected:
  std::unique_ptr<Space> space(const std::string& patch = "") {
    return custom_space(kernel(patch), bench.info, constraints);
  }

  std::string refusal(const std::string& patch, const Config& config) {
    return std::get<Refusal>(space(patch)->lower(config)).reason;
  }

  /// Plans agree if their tiles give the same answer.
  void answer_by_tile(const std::map<int64_t, char>& answers) {
    bench.on_trial = [answers](const TrialRequest& request) {
      const auto answer_of = [&](const Runnable& runnable) {
        return answers.at(knob(runnable.plan.config, "TILE"));
      };
      const bool agrees =
          request.oracle == nullptr || answer_of(*request.oracle) == answer_of(request.candidate);
      return agrees ? TrialStatus::ok : TrialStatus::wrong_result;
    };
  }
};

TEST_F(CustomTest, KnobsBecomeMacrosAboveTheUsersFirstLine) {
  const std::string patch =
      "'kernel': 'f<T, TILE, TILES>', 'knobs': {'T': 'unsigned int', 'SCALE': 2.0}, 'headers': {'a.h': "
      "'text'}, 'options': '-O1', 'shared_bytes': '4 * TILE'";
  const Config config{{"TILE", int64_t{64}}, {"T", "unsigned int"}, {"SCALE", 2.0}};
  const Step opencl = std::get<Candidate>(space(patch)->lower(config)).steps.at(0);
  EXPECT_EQ(opencl.source.text,
            "#define SCALE 2.0\n#define T unsigned int\n#define TILE 64\n#line 1 \"kernel.cl\"\nfor opencl");
  EXPECT_EQ(opencl.source.kernel, "f");
  EXPECT_TRUE(opencl.source.from_user);
  EXPECT_EQ(opencl.source.headers.at("a.h"), "text");
  EXPECT_THAT(opencl.source.options, ElementsAre("-O1"));
  EXPECT_EQ(opencl.source.block, opencl.launch.block);
  EXPECT_EQ(opencl.launch.grid, (Dim3{16, 1, 1}));
  EXPECT_EQ(opencl.launch.shared_bytes, 0);

  bench.info.backend = Backend::cuda;
  const Step cuda = std::get<Candidate>(space(patch)->lower(config)).steps.at(0);
  EXPECT_EQ(cuda.source.kernel, "f<unsigned int, 64, TILES>");
  EXPECT_EQ(cuda.launch.shared_bytes, 256);
  EXPECT_THAT(error_from([&] { space("'source': {'cuda': null}"); }).what(), HasSubstr("no cuda source"));
}

TEST_F(CustomTest, AnInitIsAFillBeforeTheKernel) {
  const std::string arguments =
      "'args': [{'name': 'most', 'role': 'output', 'dtype': 'float16', 'shape': [300], 'init': '-inf'}]";
  const std::vector<Step> steps = std::get<Candidate>(space(arguments)->lower(with_tile(64))).steps;
  ASSERT_EQ(steps.size(), 2);
  EXPECT_THAT(steps[0].source.text, HasSubstr("unsigned short"));
  EXPECT_EQ(Json(Plan{.launches = {steps[0].launch}})["launches"][0]["args"],
            json_of("[{'buffer': 'most'}, {'int64': 300}, {'int64': 64512}]"));
  EXPECT_TRUE(steps[1].source.from_user);

  EXPECT_EQ(std::get<Candidate>(space(arguments + ", 'params': {'n': 0}")->lower(with_tile(64))).steps.size(),
            1);
  EXPECT_TRUE(answer(kernel("'params': {'n': 0}")).artifact.plan.launches.empty());
}

TEST_F(CustomTest, RefusalsNameTheirCause) {
  EXPECT_THAT(refusal("", with_tile(2048)), HasSubstr("block of 2048 threads; this device allows 1024"));
  EXPECT_THAT(refusal("", with_tile(7)), HasSubstr("not the kernel's knobs"));
  EXPECT_THAT(refusal("'constraints': 'n % TILE == 0'", with_tile(64)),
              HasSubstr("\"n % TILE == 0\" does not hold with TILE=64 n=1000"));
  EXPECT_THAT(refusal("'grid': 'n / (TILE - 64)'", with_tile(64)), HasSubstr("divides by zero"));
  EXPECT_THAT(refusal("'grid': 'n / (2 * TILE)'", with_tile(1024)), HasSubstr("grid.x of 0"));
  EXPECT_THAT(refusal("'args': [{'name': 'out', 'role': 'output', 'shape': []}, {'name': 't', 'dtype': "
                      "'int8', 'value': 'TILE'}]",
                      with_tile(256)),
              HasSubstr("t would be 256"));
  EXPECT_THAT(error_from([&] { answer(kernel("'constraints': 'TILE < 0'")); }).what(),
              HasSubstr("\"TILE < 0\" does not hold"));
}

TEST_F(CustomTest, ATuneShowsWhatTheDeviceRefusesButNotWhatTheUserRuledOut) {
  bench.time_us = [](const Config& config) { return 1e4 / knob(config, "TILE"); };
  const Plan plan = answer_and_tune(kernel(kBuiltInReference + ", 'constraints': 'TILE > 32'")).artifact.plan;
  EXPECT_THAT(log(), UnorderedElementsAre("TILE=64 ok", "TILE=256 ok", "TILE=1024 ok", "TILE=2048 rejected"));
  EXPECT_EQ(plan.config, with_tile(1024));
  EXPECT_EQ(plan.validation.against, Validation::Against::reference);
}

TEST_F(CustomTest, NewParamsNeedNoCompile) {
  const Artifact first = answer(kernel(kBuiltInReference)).artifact;
  const auto [artifact, adapted] = answer(kernel(kBuiltInReference + ", 'params': {'n': 1e6}"), {first});
  EXPECT_TRUE(adapted && bench.take_built().empty());
  EXPECT_EQ(artifact.plan.launches[0].grid[0], 3907);
}

TEST_F(CustomTest, AHugeSpaceIsSampledAndWalkedWithinItsConstraints) {
  // 10^30 points, of which about one in 10^6 is valid.
  std::string knobs;
  std::string rules_text = "'TILE < 2048'";
  for (int i = 0; i < 30; ++i)
    knobs += fmt::format("{}'K{}': [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]", i == 0 ? "" : ", ", i);
  for (int i = 0; i < 6; ++i) rules_text += fmt::format(", 'K{} + K{} == 9'", 2 * i, 2 * i + 1);
  const std::unique_ptr<Space> huge =
      space(fmt::format("'knobs': {{{}}}, 'constraints': [{}]", knobs, rules_text));
  const std::vector<Config> proposals = huge->proposals();
  EXPECT_GE(std::set(proposals.begin(), proposals.end()).size(), 20);
  EXPECT_LE(proposals.size(), 300);
  const std::vector<Config> neighbours = huge->neighbours(proposals.front());
  for (const auto& configs : {proposals, neighbours}) {
    for (const Config& config : configs) ASSERT_TRUE(std::holds_alternative<Candidate>(huge->lower(config)));
  }
  EXPECT_TRUE(std::ranges::any_of(
      neighbours, [&](const Config& config) { return config.at("K0") != proposals.front().at("K0"); }));
}

TEST_F(CustomTest, AReferenceKernelIsTheOracleAndAnswersForItsOwnFaults) {
  bench.on_trial = [](const TrialRequest& request) {
    const bool is_reference = request.candidate.plan.launches[0].kernel == "slow";
    const bool has_oracle = request.oracle != nullptr && request.oracle->plan.launches[0].kernel == "slow";
    return is_reference || has_oracle ? TrialStatus::ok : TrialStatus::launch_error;
  };
  answer(kernel(kReferenceKernel));
  EXPECT_THAT(log(), ElementsAre("TILE=256 ok"));

  bench.on_trial = [](const TrialRequest&) { return TrialStatus::crashed; };
  const Error error = error_from([&] { answer(kernel(kReferenceKernel)); });
  EXPECT_THAT(error.what(), HasSubstr("the reference kernel does not work (crashed)"));
  EXPECT_TRUE(log().empty());
}

TEST_F(CustomTest, WithNoReferenceTheMajorityIsRightAndNotTheFirst) {
  answer_by_tile({{256, 'b'}, {32, 'a'}, {64, 'a'}, {1024, 'a'}});
  const Plan plan = answer(kernel()).artifact.plan;
  EXPECT_EQ(plan.config, with_tile(64));
  EXPECT_EQ(plan.validation.against, Validation::Against::agreement);
  EXPECT_THAT(log(), UnorderedElementsAre("TILE=2048 rejected", "TILE=256 wrong_result", "TILE=32 ok",
                                          "TILE=64 ok", "TILE=1024 ok"));
}

TEST_F(CustomTest, ATieServesNothing) {
  answer_by_tile({{256, 'b'}, {32, 'a'}, {64, 'a'}, {1024, 'b'}});
  const Error error = error_from([&] { answer(kernel()); });
  EXPECT_EQ(error.code(), ErrorCode::no_working_config);
  EXPECT_THAT(error.what(), HasSubstr("reference"));
  EXPECT_EQ(answer(kernel("'knobs': {'TILE': [64]}")).artifact.plan.config, with_tile(64));
}

TEST_F(CustomTest, APlanThatNoOtherAgreedWithDoesNotClaimAgreement) {
  for (const char* knobs : {"'knobs': {'TILE': [64]}", "'knobs': {'TILE': [64, 2048]}"}) {
    EXPECT_EQ(answer(kernel(knobs)).artifact.plan.validation.against, Validation::Against::nothing);
    EXPECT_EQ(answer_and_tune(kernel(knobs)).artifact.plan.validation.against, Validation::Against::nothing);
  }
  EXPECT_EQ(answer_and_tune(kernel()).artifact.plan.validation.against, Validation::Against::agreement);
}

TEST_F(CustomTest, ASearchKeepsToTheMajorityEvenAgainstTheIncumbent) {
  const Workload workload = kernel("'knobs': {'TILE': [16, 32, 128, 256, 1024]}");
  bench.time_us = [](const Config& config) { return 1e4 / knob(config, "TILE"); };
  answer_by_tile({{16, 'a'}, {32, 'a'}, {128, 'a'}, {256, 'a'}, {1024, 'b'}});
  EXPECT_EQ(answer_and_tune(workload).artifact.plan.config, with_tile(256));

  answer_by_tile({{16, 'b'}, {32, 'b'}, {128, 'a'}, {256, 'a'}, {1024, 'b'}});
  const Tuned tuned = answer_and_tune(workload);
  EXPECT_TRUE(tuned.improved);
  EXPECT_EQ(tuned.artifact.plan.config, with_tile(1024));
}

}  // namespace
}  // namespace kernmill::compiler
