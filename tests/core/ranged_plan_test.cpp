// Plans whose numbers are formulas of named sizes.

#include "core/digest.hpp"
#include "core/graph.hpp"
#include "core/plan.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

Config with_t(int64_t value) { return {{"T", value}}; }

Plan ranged_plan() {
  const Workload workload = workload_of(
      "'op': 'softmax', 'ranges': {'T': [1, 128]}, 'inputs': {'x': {'shape': ['T', 8], 'strides': [16, 1]}}");
  const Size rows = Size::named("T", workload.ranges().at("T"));
  Launch launch{.binary = sha256(""), .kernel = "k"};
  launch.grid[0] = note_size(launch.formulas, "/grid/0", ceil_div(rows, 32));
  const int64_t columns = note_size(launch.formulas, "/args/1/int32", 8 * rows - 9);
  const int64_t height = note_size(launch.formulas, "/args/2/tensor_map/global_dim/1", rows);
  launch.args = {
      BufferRef{"x"}, Scalar{DType::int32, columns},
      TensorMap{.buffer = "x", .global_dim = {8, height}, .global_strides = {64}, .box_dim = {8, 1}}};
  Launch beyond_64{.binary = sha256(""), .kernel = "rest"};
  beyond_64.grid[0] = note_size(beyond_64.formulas, "/grid/0", rows / 65);
  return {.workload = workload.text(),
          .required = {"ranges", "tensor_map"},
          .validation = {.coverage = Validation::Coverage::sampled},
          .ranges = workload.ranges(),
          .buffers = {Buffer::of(std::get<primitive::Input>(workload.graph().node(0).op).tensor, Role::input),
                      Buffer::of(workload.graph().outputs()[0].tensor, Role::output)},
          .launches = {launch, beyond_64}};
}

TEST(RangedPlan, WritesFormulasInPlaceOfNumbersAndReadsThemBack) {
  const Plan plan = ranged_plan();
  const Json json = parse_json(dump_json(plan));
  EXPECT_EQ(json["ranges"], json_of("{'T': {'min': 1, 'max': 128, 'multiple_of': 1}}"));
  EXPECT_EQ(json["validation"]["coverage"], "sampled");
  EXPECT_EQ(json["buffers"][1]["shape"], json_of("['T', 8]"));
  EXPECT_EQ(json["buffers"][1]["bytes"], "T * 8 * 4");
  EXPECT_EQ(json["launches"][0]["grid"], json_of("['ceil_div(T, 32)', 1, 1]"));
  EXPECT_EQ(json["launches"][0]["args"][1], json_of("{'int32': '8 * T - 9'}"));
  EXPECT_EQ(json["launches"][0]["args"][2]["tensor_map"]["global_dim"], json_of("[8, 'T']"));

  const Plan read = json.get<Plan>();
  EXPECT_EQ(read.unknown_members, "");
  EXPECT_EQ(Json(read), json);
  EXPECT_EQ(read.launches[0].grid[0], 4);
  EXPECT_EQ(read.at(with_t(33)).id(), plan.at(with_t(33)).id());
}

TEST(RangedPlan, IsAPlainPlanForItsWorkloadAtEachSize) {
  const Plan plan = ranged_plan();
  const Workload workload = Workload::parse(parse_json(plan.workload));
  for (const int64_t rows : {1, 32, 33, 65, 128}) {
    const Plan plain = Json(plan.at(with_t(rows))).get<Plan>();
    const Workload sized = workload.at(with_t(rows));
    EXPECT_EQ(plain.workload, sized.text());
    EXPECT_EQ(plain.required, Features{"tensor_map"});
    EXPECT_FALSE(Json(plain).contains("ranges"));
    EXPECT_EQ(plain.buffers[0].tensor, sized.inputs()[0]);
    EXPECT_EQ(plain.buffers[1].tensor, sized.outputs()[0]);
    ASSERT_EQ(plain.launches.size(), rows < 65 ? 1 : 2);
    const Launch& launch = plain.launches[0];
    EXPECT_EQ(launch.grid[0], (rows + 31) / 32);
    EXPECT_EQ(std::get<int64_t>(std::get<Scalar>(launch.args[1]).value), 8 * rows - 9);
    EXPECT_EQ(std::get<TensorMap>(launch.args[2]).global_dim, (Shape{8, rows}));
  }
}

TEST(RangedPlan, RefusesSizesOutsideItsRanges) {
  const Plan plan = ranged_plan();
  EXPECT_STREQ(error_from([&] { plan.at(with_t(129)); }).what(),
               "the size T is 129, but must be a whole number from 1 to 128");
  EXPECT_THAT(error_from([&] { plan.at({}); }).what(), testing::HasSubstr("T is not given"));
}

TEST(RangedPlan, RefusesDamage) {
  const std::vector<Refused> cases{
      {"'T +'", "/launches/0/grid/0", "column"},
      {"'S'", "/launches/0/grid/0", "\"S\" has no whole number"},
      {"'T % 5'", "/launches/0/grid/0", "made with + - * /"},
      {"'T - 128'", "/launches/0/grid/0", "at least 1 at the largest sizes"},
      {"'T - 5'", "/launches/0/grid/0", "with T=1: \"T - 5\" is -4"},
      {"'128 / (T - 1)'", "/launches/0/grid/0", "divides by zero"},
      {"'T'", "/launches/0/block/0", "whole number"},
      {"'T'", "/launches/0/args/2/tensor_map/box_dim/0", "whole number"},
      {"'T * 100000000'", "/launches/0/args/1/int32", "range of its type"},
      {"'(128 - T) * 100000000'", "/launches/0/args/1/int32", "which is no int32"},
      {"4096", "/buffers/1/bytes", "with T=1: \"out\" has 4096 bytes, but needs 32"},
      {"'T * 31'", "/buffers/1/bytes", "must be 4096"}};
  for (const Refused& refused : cases) {
    Json json = ranged_plan();
    json[Json::json_pointer(refused.pointer)] = json_of(refused.input);
    const Error error = error_from([&] { json.get<Plan>(); });
    refused.expect(error);
    EXPECT_EQ(error.code(), ErrorCode::invalid_request);
  }
}

TEST(RangedPlan, NeedsItsRangesAndTheirFeature) {
  Json json = ranged_plan();
  json["requires"] = {"tensor_map"};
  EXPECT_EQ(error_from([&] { json.get<Plan>(); }).pointer(), "/ranges");
  json.erase("ranges");
  EXPECT_EQ(error_from([&] { json.get<Plan>(); }).pointer(), "/buffers/0/shape/0");
  EXPECT_FALSE(ranged_plan().satisfies({}));
}

}  // namespace
}  // namespace kernmill
