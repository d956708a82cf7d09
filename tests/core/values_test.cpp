// JSON, elements, integer expressions, and the records that travel as JSON.

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/digest.hpp"
#include "core/source.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(Json, ReadsFilesAsPeopleSaveThem) {
  EXPECT_EQ(dump_json(parse_json(
                "\xEF\xBB\xBF{\r\n// note\r\n\"b\": [1, {\"b\": null}, []], /* too */ \"a\": -2.5}\r\n")),
            R"({"a":-2.5,"b":[1,{"b":null},[]]})");
}

TEST(Json, RefusesWithTheLineAndTheCause) {
  const std::vector<Refused> cases{
      {"", "", "line 1"},
      {"{\"a\": 1,\n \"a\": 2}", "", "line 2, column 4: the key \"a\" appears twice"},
      {"[1,\n2,\n]", "", "line 3, column 1: unexpected ']'"},
      {"{}\n{}", "", "line 2, column 1: unexpected '{'; expected end of input; to give several"},
      {"{\"a\": 1, }", "", "remove that comma"},
      {" \n", "", "the text is empty"},
      {"```json\n{}\n```", "", "Markdown"},
      {"# Note\n{}", "", "starts with //"},
      {"{'op': 1}", "", "unexpected \"'op'\"; text goes in straight double quotes"},
      {"[1, nan]", "", "unexpected \"nan\""},
      {std::string("[\0\n\0]", 5), "", "line 2: the text starts as UTF-16LE"},
      {std::string("{}\0x", 4), "", "NUL"},
      {"1e999", "", "overflow"},
      {"\"\xFF\"", "", "UTF-8"},
      {repeat("[", 100'000), "", "more than 64 deep"},
  };
  for (const Refused& refused : cases) {
    const Error error = error_from([&] { parse_json(refused.input); });
    EXPECT_EQ(error.code(), ErrorCode::invalid_json);
    refused.expect(error);
  }
}

TEST(Json, DumpsBytesThatAreNotText) { EXPECT_EQ(dump_json("a\xFF"), "\"a\xEF\xBF\xBD\""); }

TEST(Digest, MatchesTheStandardsExample) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_TRUE(is_sha256(sha256("")));
  EXPECT_FALSE(is_sha256(std::string(64, 'A')));
  EXPECT_FALSE(is_sha256("abc"));
}

uint16_t bits_of(DType dtype, double value) {
  std::array<std::byte, 2> element{};
  store_element(dtype, value, element.data());
  return std::bit_cast<uint16_t>(element);
}

double value_of(DType dtype, int bits) {
  return load_element(dtype, std::bit_cast<std::array<std::byte, 2>>(static_cast<uint16_t>(bits)).data());
}

TEST(Elements, SixteenBitFloatsRoundToNearestEven) {
  for (const auto& [dtype, infinity] : {std::pair{DType::float16, 0x7C00}, {DType::bfloat16, 0x7F80}}) {
    for (int bits = 0; bits + 1 < infinity; ++bits) {
      const double midpoint = (value_of(dtype, bits) + value_of(dtype, bits + 1)) / 2;
      ASSERT_EQ(bits_of(dtype, -value_of(dtype, bits)), bits + 0x8000);
      ASSERT_EQ(bits_of(dtype, midpoint), bits + bits % 2);
      ASSERT_EQ(bits_of(dtype, std::nextafter(midpoint, kInfinity)), bits + 1);
    }
    EXPECT_EQ(bits_of(dtype, 1e300), infinity);
    EXPECT_EQ(value_of(dtype, infinity + 0x8000), -kInfinity);
    EXPECT_TRUE(std::isnan(value_of(dtype, bits_of(dtype, std::nan("")))));
  }
  EXPECT_EQ(value_of(DType::float16, 1), 0x1p-24);
  EXPECT_EQ(value_of(DType::float16, bits_of(DType::float16, 65519)), 65504);
  EXPECT_EQ(bits_of(DType::float16, 65520), 0x7C00);
  EXPECT_EQ(value_of(DType::bfloat16, 0x4049), std::bit_cast<float>(0x40490000));
}

TEST(Elements, IntegersSaturateAndKnowTheirRange) {
  EXPECT_EQ(bits_of(DType::int16, -1e30), 0x8000);
  EXPECT_EQ(bits_of(DType::uint16, 1e30), 0xFFFF);
  EXPECT_EQ(bits_of(DType::uint16, 2.5), 2);
  EXPECT_TRUE(can_hold(DType::int8, -128) && can_hold(DType::uint8, 255) &&
              can_hold(DType::uint64, INT64_MAX));
  EXPECT_FALSE(can_hold(DType::int8, 128) || can_hold(DType::uint8, 256) || can_hold(DType::uint64, -1));
}

TEST(Elements, EightBitFloatsRoundToNearestEven) {
  for (const auto& [dtype, largest] : {std::pair{DType::float8_e4m3, 0x7E}, {DType::float8_e5m2, 0x7B}}) {
    for (int bits = 0; bits < largest; ++bits) {
      const double midpoint = (value_of(dtype, bits) + value_of(dtype, bits + 1)) / 2;
      ASSERT_EQ(bits_of(dtype, -value_of(dtype, bits)), bits + 0x80);
      ASSERT_EQ(bits_of(dtype, midpoint), bits + bits % 2);
    }
    EXPECT_EQ(value_of(dtype, largest), info_of(dtype).highest);
    EXPECT_EQ(value_of(dtype, 1), info_of(dtype).least_subnormal);
    EXPECT_TRUE(std::isnan(rounded(dtype, std::nan(""))));
  }
  EXPECT_EQ(rounded(DType::float8_e4m3, -kInfinity), -448);
  EXPECT_EQ(rounded(DType::float8_e5m2, 61440), kInfinity);
}

TEST(DType, EachRowOfTheTableIsWhereItsNameLeads) {
  for (const DTypeInfo& info : all_dtypes()) {
    EXPECT_EQ(info_of(info.dtype).name, info.name);
    EXPECT_EQ(dtype_named(info.name), info.dtype);
  }
}

int64_t evaluate_whole(std::string_view text) {
  const IntegerExpression parsed = IntegerExpression::parse(text, "");
  return IntegerExpression::parse(parsed.text(), "").evaluate({{"n", int64_t{7}}, {"T", "float"}});
}

TEST(IntegerExpression, FollowsC) {
  const std::vector<std::pair<std::string, int64_t>> cases{
      {"-n / 2", -3},
      {"-n % 2", -1},
      {"100 / (n / 2) - (n - 1)", 27},
      {"ceil_div(n, 2)", 4},
      {"ceil_div(-n, 2)", -3},
      {"ceil_div(9223372036854775807, 2)", int64_t{1} << 62},
      {"1 || 0 && 0", 1},
      {"(1 || 0) && 0", 0},
      {"0 && n / 0", 0},
      {"n || n / 0", 1},
      {"!n + 1", 1},
      {"n > 1 == 1", 1},
      {"min(n, 3) * max(n, 1e3)", 3000}};
  for (const auto& [text, value] : cases) EXPECT_EQ(evaluate_whole(text), value) << text;
}

TEST(IntegerExpression, RefusesWhatHasNoValue) {
  const std::vector<Refused> cases{{"n % (n - 7)", "", "divides by zero"},
                                   {"n * 9223372036854775807", "", "overflows"},
                                   {"(-9223372036854775807 - 1) / -1", "", "overflows"},
                                   {"9223372036854775808", "", "int64"},
                                   {"1.5", "", "whole number"},
                                   {"T + 1", "", "no whole number"},
                                   {"n << 2", "", "found \"<<\""}};
  for (const Refused& refused : cases) refused.expect(error_from([&] { evaluate_whole(refused.input); }));
}

Plan sample_plan() {
  const TensorMap tiled{.buffer = "x",
                        .data_type = 6,
                        .global_dim = {8, 2},
                        .global_strides = {32},
                        .box_dim = {8, 1},
                        .swizzle = 3};
  const TensorMap im2col{
      .buffer = "x", .lower_corner = {-1, -1}, .upper_corner = {0, 0}, .channels_per_pixel = 8};
  return {
      .workload = workload_of("'op': 'softmax', 'inputs': {'x': [2, 8]}").text(),
      .device = {Backend::cuda, "A GPU", "print"},
      .config = {{"tile", int64_t{4}}, {"scale", 2.0}, {"type", "float"}},
      .time_us = 0.1,
      .required = {"tensor_map"},
      .validation = {Validation::Coverage::reduced, Validation::Against::agreement},
      .buffers = {{{"x", DType::float32, {2, 8}}, Role::input},
                  {{"partial", DType::float16, {5}}, Role::scratch}},
      .launches = {{.binary = sha256(""),
                    .kernel = "k",
                    .grid = {3, 1, 1},
                    .args = {BufferRef{"x"}, Scalar{DType::uint64, int64_t{-1}},
                             Scalar{DType::int8, int64_t{-5}}, Scalar{DType::float32, 1.0}, tiled, im2col}}}};
}

TEST(Plan, SurvivesJsonWithItsId) {
  const Plan plan = sample_plan();
  Json json = parse_json(dump_json(plan));
  EXPECT_EQ(json["id"], plan.id());
  EXPECT_EQ(json["buffers"][0]["bytes"], 64);
  EXPECT_EQ(dump_json(json["launches"][0]["args"][1]), R"({"uint64":18446744073709551615})");
  EXPECT_FALSE(json["launches"][0]["args"][5]["tensor_map"].contains("box_dim"));
  Plan read = json.get<Plan>();
  EXPECT_EQ(read.id(), plan.id());
  EXPECT_EQ(read.config, plan.config);
  read.launches[0].grid[1] = 2;
  EXPECT_NE(read.id(), plan.id());
}

TEST(Plan, PassesOnALaterVersionsMembersAndSoKeepsItsId) {
  Json later = sample_plan();
  later.erase("id");
  later["notes"] = {{"a/b", nullptr}};
  later["validation"]["passes"] = 3;
  later["launches"][0]["cluster"] = {2, 1, 1};
  later["id"] = sha256(dump_json(later));
  const Plan read = later.get<Plan>();
  EXPECT_EQ(later["id"], read.id());
  EXPECT_EQ(Json(read), later);
}

TEST(Plan, SatisfiesOnlyCallersWithItsFeaturesAndScratch) {
  EXPECT_TRUE(sample_plan().satisfies({.max_scratch_bytes = 10}));
  EXPECT_FALSE(sample_plan().satisfies({.max_scratch_bytes = 9}));
  EXPECT_FALSE(sample_plan().satisfies({.features = {}}));
}

TEST(Plan, RefusesDamage) {
  const std::vector<Refused> cases{
      {"63", "/buffers/0/bytes", "must be 64"},
      {"'x'", "/buffers/1/name", "no other buffer"},
      {"'../x'", "/launches/0/binary", "SHA-256"},
      {"0", "/launches/0/grid/2", "at least 1"},
      {"'y'", "/launches/0/args/0/buffer", "one of the plan's buffers"},
      {"128", "/launches/0/args/2/int8", "range"},
      {"{}", "/launches/0/args/3", "one member"},
      {"null", "/tuned", "missing"},
  };
  for (const Refused& refused : cases) {
    Json json = sample_plan();
    json[Json::json_pointer(refused.pointer)] = json_of(refused.input);
    refused.expect(error_from([&] { json.get<Plan>(); }));
  }
}

TEST(Device, LikeMachinesShareAFingerprint) {
  const DeviceInfo device{.id = "cuda:0",
                          .backend = Backend::cuda,
                          .name = "A GPU",
                          .uuid = "1",
                          .driver = "580",
                          .limits = {.units = 132, .memory_bytes = 9}};
  DeviceInfo other = Json(device).get<DeviceInfo>();
  EXPECT_EQ(other.limits, device.limits);
  other.id = "cuda:3";
  other.uuid = "2";
  other.limits.memory_bytes = 8;
  EXPECT_EQ(other.fingerprint(), device.fingerprint());
  other.driver = "590";
  EXPECT_NE(other.fingerprint(), device.fingerprint());
  EXPECT_EQ(other.model(), device.model());
  other.limits.units = 60;
  EXPECT_NE(other.model(), device.model());
}

TEST(Source, EveryFieldReachesTheDigest) {
  const std::vector<Source> sources{{},
                                    {.kernel = "ab"},
                                    {.kernel = "a", .text = "b"},
                                    {.text = "ab"},
                                    {.headers = {{"a", "b"}}},
                                    {.headers = {{"ab", ""}}},
                                    {.options = {"a", "b"}},
                                    {.options = {"ab"}},
                                    {.block = {1, 2, 1}},
                                    {.from_user = true}};
  std::set<std::string> digests;
  for (const Source& source : sources) {
    EXPECT_TRUE(digests.insert(source.digest()).second);
    EXPECT_EQ(Json(source).get<Source>().digest(), source.digest());
  }
}

TEST(Trial, SurvivesJson) {
  const Json json =
      Trial{.config = {{"TILE", int64_t{8}}}, .status = TrialStatus::wrong_result, .message = "why"};
  EXPECT_EQ(json,
            json_of("{'config': {'TILE': 8}, 'status': 'wrong_result', 'time_us': null, 'message': 'why'}"));
  EXPECT_EQ(Json(json.get<Trial>()), json);
}

}  // namespace
}  // namespace kernmill
