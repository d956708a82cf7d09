// Workloads with ranges, and graphs of several parts.

#include <set>

#include "compiler/tune/sampling.hpp"
#include "core/graph.hpp"
#include "tests/tune/fakes.hpp"

namespace kernmill::compiler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

constexpr int64_t kRowsPerBlock = 24;

Workload ranged_softmax(std::string_view range = "[10, 100]") {
  return workload_of(
      fmt::format("'op': 'softmax', 'ranges': {{'T': {}}}, 'inputs': {{'x': ['T', 8]}}", range));
}

/// FakeSpace with the formulas of a workload that has ranges.
class RangedSpace final : public Space {
 public:
  using Scratch = std::function<Size(const std::string& output, const Size& rows)>;

  RangedSpace(const Workload& workload, const SpaceRules& rules, const Scratch& scratch)
      : plain_(workload, rules), graph_(workload.graph()), scratch_(scratch) {}

  std::vector<Config> proposals() const override { return plain_.proposals(); }
  std::vector<Config> neighbours(const Config& config) const override { return plain_.neighbours(config); }

  Lowered lower(const Config& config) const override {
    Lowered lowered = plain_.lower(config);
    auto* candidate = std::get_if<Candidate>(&lowered);
    if (candidate == nullptr) return lowered;
    const TensorView& output = graph_.outputs().front().tensor;
    const Size& rows = output.shape[0];
    candidate->buffers = {
        Buffer::of(std::get<primitive::Input>(graph_.node(0).op).tensor, Role::input),
        Buffer::of(output, Role::output),
        Buffer::of({"partial", DType::float32, {scratch_(output.name, rows)}, {1}}, Role::scratch)};
    for (Step& step : candidate->steps) {
      Launch& launch = step.launch;
      launch.grid[0] = note_size(launch.formulas, "/grid/0", ceil_div(rows, kRowsPerBlock));
      launch.args.emplace_back(BufferRef{"partial"});
    }
    return lowered;
  }

 private:
  FakeSpace plain_;
  const Graph& graph_;
  const Scratch& scratch_;
};

int64_t rows_of(const TrialRequest& request) { return request.workload.outputs().front().shape[0]; }

class RangesTest : public CompilerTest {
 protected:
  Task ranged_task(const Workload& workload) {
    Task task = task_for(workload);
    task.spaces = [this](const Workload& part, const DeviceInfo&, const Constraints&) {
      return std::make_unique<RangedSpace>(part, rules, scratch);
    };
    return task;
  }

  Artifact first(const Workload& workload) { return first_answer(ranged_task(workload), {}).artifact; }

  RangedSpace::Scratch scratch = [](const std::string&, const Size& rows) { return rows; };
};

TEST_F(RangesTest, TriesPlainPlansAtTheEndsAndTheEdgesOfTiles) {
  std::vector<int64_t> tried;
  bench.on_trial = [&](const TrialRequest& request) {
    const Plan& plan = request.candidate.plan;
    EXPECT_TRUE(request.workload.ranges().empty() && plan.ranges.empty() && plan.required.empty());
    EXPECT_EQ(plan.buffers[0].tensor, request.workload.inputs()[0]);
    EXPECT_EQ(plan.launches[0].grid[0], kernmill::ceil_div(rows_of(request), kRowsPerBlock));
    tried.push_back(rows_of(request));
    return TrialStatus::ok;
  };
  bench.time_us = [&](const Config&) { return static_cast<double>(tried.back()); };
  const Plan plan = Json(first(ranged_softmax()).plan).get<Plan>();
  EXPECT_THAT(tried, IsSupersetOf({100, 10, 63, 64, 65, 96, 97}));
  EXPECT_EQ(std::set(tried.begin(), tried.end()).size(), tried.size());
  EXPECT_LE(tried.size(), 9);
  EXPECT_THAT(log(), ElementsAre("tile=1 ok"));
  EXPECT_EQ(plan.time_us, 100);
  EXPECT_EQ(plan.validation.coverage, Validation::Coverage::sampled);
  EXPECT_EQ(plan.required, Features{"ranges"});
  EXPECT_EQ(plan.ranges, ranged_softmax().ranges());

  const std::vector<int64_t> before = std::exchange(tried, {});
  first(ranged_softmax());
  EXPECT_EQ(tried, before);
}

TEST_F(RangesTest, SamplesLieWithinTheirRangesAndTellSizesApart) {
  const Workload workload = workload_of(
      "'op': 'softmax', 'inputs': {'x': ['T', 'S']}, "
      "'ranges': {'T': {'min': 7, 'max': 200, 'multiple_of': 7}, 'S': [1, 2]}");
  const std::vector<Config> samples = sample_sizes(workload, first(workload).plan);
  for (const Config& sizes : samples) EXPECT_NO_THROW(check_within(workload.ranges(), sizes));
  const auto at = [](int64_t t, int64_t s) { return Config{{"T", t}, {"S", s}}; };
  EXPECT_EQ(samples.front(), at(196, 2));
  EXPECT_THAT(samples, IsSupersetOf({at(7, 1), at(7, 2), at(196, 1)}));
}

TEST_F(RangesTest, APlanThatFailsAtOneSizeIsPassedOverAndTheSizeIsNamed) {
  bench.on_trial = [](const TrialRequest& request) {
    return tile_of(request) == 1 && rows_of(request) == 97 ? TrialStatus::wrong_result : TrialStatus::ok;
  };
  EXPECT_EQ(first(ranged_softmax()).plan.config, tile(2));
  EXPECT_THAT(log(), ElementsAre("tile=1 wrong_result", "tile=2 ok"));
  EXPECT_EQ(trials[0].message, "with T=97: the verdict");
}

TEST_F(RangesTest, AFormulaThatCannotBeLaunchedRejectsItsPlan) {
  scratch = [](const std::string&, const Size& rows) { return rows - 50; };
  const Error error = error_from([&] { first(ranged_softmax()); });
  EXPECT_EQ(error.code(), ErrorCode::no_working_config);
  EXPECT_THAT(error.what(), HasSubstr("with T=10: \"T - 50\" is -40"));
}

TEST_F(RangesTest, ATuneGivesTheOracleAtEachSizeAndStaysSampled) {
  const Workload workload = ranged_softmax();
  const Artifact incumbent = first(workload);
  std::set<int64_t> with_oracle;
  bench.on_trial = [&](const TrialRequest& request) {
    EXPECT_EQ(request.timing == TrialRequest::Timing::ranking, rows_of(request) == 100);
    if (request.oracle == nullptr) return TrialStatus::ok;
    EXPECT_EQ(request.oracle->plan.workload, request.workload.text());
    with_oracle.insert(rows_of(request));
    return TrialStatus::ok;
  };
  bench.time_us = [](const Config& config) { return 10.0 / knob(config, "tile"); };
  const Tuned tuned = tune(ranged_task(workload), incumbent, {}, kAmple);
  EXPECT_THAT(with_oracle, IsSupersetOf({10, 100}));
  EXPECT_EQ(tuned.artifact.plan.config, tile(3));
  EXPECT_EQ(tuned.artifact.plan.validation.coverage, Validation::Coverage::sampled);
  EXPECT_EQ(tuned.artifact.plan.ranges, workload.ranges());
}

TEST_F(RangesTest, AGraphsPartsShareScratchThatSuitsEverySizeAndIsNamedApart) {
  const Workload workload = workload_of(
      "'op': 'graph', 'ranges': {'T': [10, 100]}, 'inputs': {'scratch0': ['T', 8]}, 'nodes': ["
      "{'op': 'softmax', 'inputs': {'x': 'scratch0'}}, {'op': 'softmax', 'axis': 0, 'inputs': {'x': "
      "'scratch0'}}],"
      "'outputs': {'a = b': 0, 'scratch0_': 1}");
  scratch = [](const std::string& output, const Size& rows) { return output == "a = b" ? rows : Size(40); };
  const Plan plan = Json(first(workload).plan).get<Plan>();
  EXPECT_EQ(to_string(plan.config), "0.tile=1 1.tile=1");
  EXPECT_EQ(plan.buffers.back().tensor.name, "scratch0__");
  EXPECT_EQ(std::get<BufferRef>(plan.launches.back().args.back()).name, "scratch0__");
  EXPECT_EQ(plan.at({{"T", int64_t{10}}}).scratch_bytes(), 160);
  EXPECT_EQ(plan.at({{"T", int64_t{100}}}).scratch_bytes(), 400);
}

TEST_F(RangesTest, AFamilysRefusalOfTheWorkloadPointsIntoTheRequest) {
  const Workload workload = softmax(4);
  Task task = task_for(workload);
  task.spaces = [](const Workload&, const DeviceInfo&, const Constraints&) -> std::unique_ptr<Space> {
    throw Error(ErrorCode::invalid_workload, "it fits no region", "/outputs/y");
  };
  EXPECT_EQ(error_from([&] { first_answer(task, {}); }).pointer(), "/workload/outputs/y");
}

}  // namespace
}  // namespace kernmill::compiler
