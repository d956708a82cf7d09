// Lowering, which needs no device.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "compiler/families/device_limits.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/samples.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {
namespace {

using testing::HasSubstr;

Candidate first_of(const Workload& workload, const DeviceInfo& device, const Constraints& constraints = {}) {
  const auto space = space_for(workload, device, constraints);
  return std::get<Candidate>(space->lower(space->proposals().at(0)));
}

std::vector<std::string> digests(const Candidate& candidate) {
  std::vector<std::string> all;
  all.reserve(candidate.steps.size());
  for (const Step& step : candidate.steps) all.push_back(step.source.digest());
  return all;
}

std::string refusal_of(const Lowered& lowered) {
  return std::holds_alternative<Refusal>(lowered) ? std::get<Refusal>(lowered).reason : "not refused";
}

/// The text of Config::A or Config::B.
std::string operand_config(const Step& step, const std::string& name) {
  const std::string& text = step.source.text;
  const size_t start = text.find("struct " + name + " {", text.find("struct Config {"));
  return text.substr(start, text.find("\n  };", start) - start);
}

constexpr std::string_view kDense =
    R"({"op": "dense", "dtype": "float16", "inputs": {"x": [1024, 1024], "w": [1024, 1024]}})";
constexpr std::string_view kFilterGradient =
    R"({"op": "conv2d_grad", "inputs": {"x": [10, 8, 73, 73], "w": [8, 8, 3, 3]}, "outputs": ["dw"]})";

TEST(Space, KeepsLongAxesWithinEveryDevicesGrid) {
  for (const char* json : {
           R"({"op": "conv2d", "inputs": {"x": [1, 70000, 1, 4], "w": [70000, 1, 1, 2]}, "groups": 70000})",
           R"({"op": "conv2d", "inputs": {"x": [1, 700, 17, 17], "w": [89600, 1, 17, 17]}, "groups": 700})",
           R"({"op": "dense", "inputs": {"x": [130000000, 16], "w": [1, 16]}})",
           R"({"op": "matmul", "inputs": {"a": [100000, 3, 3], "b": [100000, 3, 3]}})",
           R"({"op": "transpose", "inputs": {"x": [5000001, 3]}, "perm": [1, 0]})",
           R"({"op": "softmax", "inputs": {"x": [3000000, 1]}})",
           R"({"op": "reduce", "inputs": {"x": [2, 2, 2, 2, 2, 2, 2, 2]}, "axes": [0, 2, 3, 7]})",
           R"({"op": "pool2d", "inputs": {"x": [70000, 3, 4, 4]}, "kernel": 2})",
       }) {
    for (const DeviceInfo& device : pretend_devices()) {
      const Candidate candidate = first_of(workload_from(json), device);
      EXPECT_FALSE(candidate.steps.empty()) << json;
      EXPECT_FALSE(check_limits(candidate, device, {}).has_value()) << json << device.name;
    }
  }
}

TEST(Space, ServesRandomWorkloadsOnAnyDeviceWithNoScratchAndNoFeatures) {
  const Constraints bare{.features = {}, .max_scratch_bytes = 0};
  RandomWorkloads random(1);
  for (int round = 0; round < 10; ++round) {
    for (const Workload& workload :
         {random.convolution(), random.product(), random.map(), random.reduction(), random.normalization(),
          random.pooling(), random.fused(), random.indexing(), random.other_dimensions(), random.view()}) {
      for (const DeviceInfo& device : pretend_devices()) {
        const Candidate candidate = first_of(workload, device, bare);
        EXPECT_THAT(candidate.required, testing::IsEmpty());
        EXPECT_EQ(std::ranges::count(candidate.buffers, Role::scratch, &Buffer::role), 0) << workload.text();
      }
    }
  }
}

TEST(Space, GivesAConvolutionTheSameCodeAtEveryBatchSize) {
  RandomWorkloads random(2);
  for (int round = 0; round < 40; ++round) {
    const Workload tuned = random.convolution().with_batch(10);
    for (const Candidate& candidate : sample_families(*space_for(tuned, hopper(), {}), random)) {
      for (const int64_t batch : {2, 7, 64}) {
        const Lowered other = space_for(tuned.with_batch(batch), hopper(), {})->lower(candidate.config);
        // A sum may outgrow one accumulator, and then needs other splits.
        if (std::holds_alternative<Refusal>(other)) {
          EXPECT_THAT(refusal_of(other), HasSubstr("too long"));
        } else {
          EXPECT_EQ(digests(std::get<Candidate>(other)), digests(candidate))
              << tuned.text() << " at " << batch << ": " << to_string(candidate.config);
        }
      }
    }
  }
}

TEST(Space, AdaptsTheSplitsOfASumThatGrowsWithTheBatch) {
  const Workload small = workload_from(kFilterGradient).with_batch(1);
  const DeviceInfo device = turing();
  const Config config{{"family", "simt_gemm"}, {"split_k", 2}, {"tile_rows", 32},
                      {"tile_columns", 32},    {"tile_k", 16}, {"thread_results", 16}};
  const auto large = space_for(small.with_batch(16), device, {});
  EXPECT_THAT(refusal_of(large->lower(config)), HasSubstr("too long for one accumulator"));
  const auto adapted = std::get<Candidate>(large->lower(large->adaptations(config).front()));
  EXPECT_EQ(digests(adapted).front(),
            digests(std::get<Candidate>(space_for(small, device, {})->lower(config))).front());
}

TEST(Space, CopiesManyRowsOfATransposedMatrixWithTmaIfTheyAreAligned) {
  const Workload workload = workload_from(
      R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [2048, 2048], "b": [2048, 2048]}, "transpose_a": true})");
  const auto serves = [&](const Candidate& candidate, int64_t rows) {
    const Lowered other = space_for(workload.with_batch(rows), hopper(), {})->lower(candidate.config);
    return std::holds_alternative<Candidate>(other) &&
           digests(std::get<Candidate>(other)) == digests(candidate);
  };
  const Candidate aligned = first_of(workload, hopper());
  EXPECT_EQ(to_string(aligned.config.at("family")), "persistent_gemm");
  EXPECT_TRUE(serves(aligned, 1000));
  EXPECT_FALSE(serves(aligned, 1001));
  EXPECT_TRUE(serves(first_of(workload.with_batch(1001), hopper()), 2048));
  EXPECT_TRUE(serves(first_of(workload.with_batch(64), hopper()), 63));
}

TEST(Space, UsesWideIndicesOnlyWhereATensorNeedsThem) {
  const auto source = [](const char* json) {
    return first_of(workload_from(json), hopper()).steps.at(0).source.text;
  };
  const std::string wide = "#define WIDE_INDEX 1";
  EXPECT_THAT(source(R"({"op": "elementwise", "inputs": {"a": [65536, 1], "b": [32769]}, "expr": "a + b"})"),
              HasSubstr(wide));
  EXPECT_THAT(source(R"({"op": "reduce", "inputs": {"a": [65536, 1], "b": [32769]}, "expr": "a + b"})"),
              HasSubstr(wide));
  EXPECT_THAT(source(R"({"op": "dense", "inputs": {"x": [65536, 8], "w": [32769, 8]}})"), HasSubstr(wide));
  EXPECT_THAT(source(R"({"op": "softmax", "inputs": {"x": [65536, 32769]}})"), HasSubstr(wide));
  EXPECT_THAT(source(R"({"op": "pool2d", "inputs": {"x": [1, 1, 65536, 32769]}, "kernel": 2})"),
              HasSubstr(wide));
  EXPECT_THAT(source(R"({"op": "softmax", "inputs": {"x": [65536, 1024]}})"), testing::Not(HasSubstr(wide)));
}

TEST(Space, PassesAMeansDivisorWholeToItsSecondLaunch) {
  const int64_t terms = (int64_t{1} << 31) + 65536;
  const Candidate mean = first_of(
      workload_from(
          R"({"op": "reduce", "reduction": "mean", "inputs": {"a": [65536, 1], "b": [32769]}, "expr": "a + b"})"),
      hopper());
  ASSERT_EQ(mean.steps.size(), 2);
  EXPECT_THAT(mean.steps[1].launch.args, testing::Contains(testing::VariantWith<Scalar>(testing::FieldsAre(
                                             DType::int64, testing::VariantWith<int64_t>(terms)))));
}

TEST(Space, GivesTheSameKernelsHoweverAnOperatorNamesItsAxes) {
  const auto channels_last = [](const Shape& nhwc) {
    return Json{{"shape", {nhwc[0], nhwc[3], nhwc[1], nhwc[2]}},
                {"strides", {nhwc[1] * nhwc[2] * nhwc[3], 1, nhwc[2] * nhwc[3], nhwc[3]}}};
  };
  struct Layer {
    Shape x;
    Shape w;
  };
  for (const auto& [x, w] : std::vector<Layer>{{{2, 28, 28, 64}, {128, 3, 3, 64}},
                                               {{1, 28, 28, 1}, {32, 3, 3, 1}},
                                               {{1, 28, 28, 32}, {32, 3, 3, 1}},
                                               {{2, 28, 1, 64}, {1, 3, 1, 64}},
                                               {{8, 1, 1, 256}, {64, 1, 1, 256}}}) {
    const Json named{{"op", "conv2d"},
                     {"dtype", "float16"},
                     {"groups", x[3] / w[3]},
                     {"layout", "nhwc"},
                     {"inputs", {{"x", x}, {"w", w}}}};
    const Workload nhwc = Workload::parse(named);
    Json strided = named;
    strided["layout"] = "nchw";
    strided["inputs"] = {{"x", channels_last(x)}, {"w", channels_last(w)}};
    strided["out"] = channels_last(nhwc.outputs()[0].shape);
    for (const DeviceInfo& device : {hopper(), opencl_device(true, 4096, 512)})
      EXPECT_EQ(digests(first_of(Workload::parse(strided), device)), digests(first_of(nhwc, device)))
          << strided;
  }
}

TEST(Space, UsesTensorMapsOnlyIfTheCallerCan) {
  EXPECT_THAT(first_of(workload_from(kDense), hopper()).required, testing::ElementsAre("tensor_map"));
  EXPECT_THAT(first_of(workload_from(kDense), hopper(), {.features = {}}).required, testing::IsEmpty());
}

// tests/end_to_end/test_python_cuda.py counts on this to see both kinds of map on Hopper.
TEST(Space, ProposesTiledAndIm2colMapsFirstForLargeHalfContractions) {
  const auto kinds_of_map = [](std::string_view json) {
    const Candidate first = first_of(workload_from(json), hopper());
    std::string kinds;
    for (const Argument& argument : first.steps.at(0).launch.args) {
      if (const auto* map = std::get_if<TensorMap>(&argument))
        kinds += map->box_dim.empty() ? "im2col " : "tiled ";
    }
    return kinds;
  };
  EXPECT_THAT(
      kinds_of_map(
          R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [2048, 1024], "b": [1024, 2048]}})"),
      HasSubstr("tiled"));
  EXPECT_THAT(kinds_of_map(R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "padding": 1,
                               "inputs": {"x": [16, 28, 28, 128], "w": [256, 3, 3, 128]}})"),
              HasSubstr("im2col"));
}

TEST(Space, KeepsASmallFilterInL1AndAwayFromTma) {
  const Candidate thin = first_of(
      workload_from(R"({"op": "dense", "dtype": "float16", "inputs": {"x": [100000, 24], "w": [144, 24]}})"),
      hopper());
  EXPECT_THAT(thin.required, testing::IsEmpty());
  EXPECT_THAT(operand_config(thin.steps.at(0), "A"), HasSubstr("reread = false"));
  EXPECT_THAT(operand_config(thin.steps.at(0), "B"), HasSubstr("reread = true"));
}

TEST(Space, CountsEveryImageAmongTheReadersOfASmallFilter) {
  const auto space = space_for(
      workload_from(
          R"({"op": "conv2d", "dtype": "float16", "inputs": {"x": [48, 24, 40, 40], "w": [96, 24, 1, 1]}})"),
      hopper(), {});
  const Config by_tma{{"family", "tma_gemm"}, {"tile_m", 64}, {"tile_n", 96}, {"swapped", 1},
                      {"stages", 4},          {"cluster", 1}, {"split_k", 1}, {"epilogue_threads", 256}};
  EXPECT_GT(std::get<Candidate>(space->lower(by_tma)).estimate_us,
            3 * std::get<Candidate>(space->lower(space->proposals().at(0))).estimate_us);
}

TEST(Space, StepsOverTilesThatAreOnlyForFillingTheUnits) {
  const auto space = space_for(
      workload_from(R"({"op": "dense", "dtype": "float16", "inputs": {"x": [4096, 512], "w": [4096, 512]}})"),
      hopper(), {});
  std::set<KnobValue> widths;
  for (const Config& config : space->neighbours({{"family", "tma_gemm"},
                                                 {"tile_m", 64},
                                                 {"tile_n", 96},
                                                 {"swapped", 0},
                                                 {"stages", 4},
                                                 {"cluster", 1},
                                                 {"split_k", 1},
                                                 {"epilogue_threads", 0}}))
    widths.insert(config.at("tile_n"));
  EXPECT_EQ(widths, (std::set<KnobValue>{80, 96, 112}));
}

Config persistent_config(int64_t tile_n, int64_t stages, int64_t swapped = 0, int64_t multicast = 0) {
  return {{"family", "persistent_gemm"},
          {"tile_m", 128},
          {"tile_n", tile_n},
          {"swapped", swapped},
          {"stages", stages},
          {"multicast", multicast},
          {"store_warps", 0}};
}

TEST(Space, ExpectsNeighbouringTilesToShareTheirColumnsAndNotTheirRows) {
  const auto space = space_for(
      workload_from(
          R"({"op": "dense", "dtype": "float16", "inputs": {"x": [1792, 4096], "w": [512, 4096]}})"),
      hopper(), {});
  const auto estimate = [&](int64_t swapped, int64_t multicast) {
    return std::get<Candidate>(space->lower(persistent_config(64, 7, swapped, multicast))).estimate_us;
  };
  EXPECT_GT(estimate(0, 0), 1.15 * estimate(1, 0));
  EXPECT_GT(estimate(0, 0), 1.15 * estimate(0, 1));
}

TEST(Space, SharesTheUpdatesOfAFewTargetsAmongLanes) {
  const auto lanes = [](int rows) {
    const Json workload{{"op", "embedding_grad"}, {"inputs", {{"w", {rows, 768}}, {"index", {8192}}}}};
    return std::get<int64_t>(first_of(Workload::parse(workload), hopper()).config.at("lanes"));
  };
  EXPECT_GE(lanes(2), 64);
  EXPECT_EQ(lanes(30000), 1);
}

TEST(Space, GivesNarrowGroupsTheirOwnKernelsInEitherLayout) {
  for (
      const char* json : {
          R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [16, 30, 30, 208], "w": [208, 3, 3, 8]}, "groups": 26})",
          R"({"op": "conv2d_grad", "math": "tf32", "inputs": {"x": [16, 96, 50, 50], "w": [96, 4, 3, 3]}, "groups": 24})",
      }) {
    const auto family = [&](const std::string& output) {
      return to_string(
          first_of(workload_from(json).only(std::span(&output, 1)), hopper()).config.at("family"));
    };
    EXPECT_EQ(family("dx"), "narrow") << json;
    EXPECT_EQ(family("dw"), "narrow_gradient") << json;
  }
}

TEST(Space, KeepsAWarpsStoresTogetherInSmallImages) {
  const Workload depthwise = workload_from(
      R"({"op": "conv2d", "dtype": "float16", "inputs": {"x": [32, 800, 7, 7], "w": [800, 1, 3, 3]}, "groups": 800, "padding": 1})");
  EXPECT_EQ(to_string(first_of(depthwise, hopper()).config.at("patch_w")), "1");
}

TEST(Space, ShowsTmaAsAMatrixOnlyWhatIsOne) {
  const auto lower = [](const char* json) {
    return space_for(workload_from(json), hopper(), {})
        ->lower({{"family", "repacked_tma_gemm"},
                 {"tile_m", 64},
                 {"tile_n", 64},
                 {"swapped", 0},
                 {"stages", 3},
                 {"cluster", 1},
                 {"epilogue_threads", 0},
                 {"split_k", 1}});
  };
  const Lowered strided_taps_of_one_filter = lower(
      R"({"op": "conv2d_transpose", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [1, 7, 5, 44], "w": [44, 2, 3, 1]}, "stride": [1, 3]})");
  EXPECT_THAT(refusal_of(strided_taps_of_one_filter), HasSubstr("does not serve"));
  const Lowered taps_that_go_back = lower(
      R"({"op": "conv2d_transpose", "dtype": "float16", "inputs": {"x": [1, 16, 6, 2], "w": [16, 64, 1, 2]}, "padding": [0, 1]})");
  EXPECT_THAT(operand_config(std::get<Candidate>(taps_that_go_back).steps.at(1), "B"),
              HasSubstr("View = Im2colView"));
}

TEST(Space, RepacksOperandsForTmaOnlyWithScratch) {
  const Workload channels_first = workload_from(
      R"({"op": "conv2d", "dtype": "float16", "inputs": {"x": [16, 250, 28, 28], "w": [512, 250, 3, 3]}})");
  const Candidate repacked = first_of(channels_first, hopper());
  EXPECT_EQ(to_string(repacked.config.at("family")), "repacked_persistent_gemm");
  EXPECT_EQ(repacked.buffers.at(3).tensor.span(), 16 * 784 * 256);
  EXPECT_EQ(first_of(channels_first, hopper(), {.max_scratch_bytes = 1 << 20}).buffers.size(), 3);
}

TEST(Space, LaunchesNothingForAnEmptyResultAndReadsNoEmptyInput) {
  EXPECT_THAT(
      first_of(workload_from(R"({"op": "dense", "inputs": {"x": [0, 4], "w": [3, 4]}})"), hopper()).steps,
      testing::IsEmpty());
  const Candidate zeros = first_of(
      workload_from(R"({"op": "dense", "inputs": {"x": [2, 0], "w": [3, 0], "bias": [3]}})"), hopper());
  ASSERT_EQ(zeros.buffers.size(), 2);
  EXPECT_EQ(zeros.buffers[0].tensor.name, "bias");
}

TEST(Space, KeepsUsersNamesOutOfTheSource) {
  const Workload workload = workload_from(
      R"({"op": "elementwise", "inputs": {"zebra": [8], "THREADS": [8]}, "expr": "zebra + THREADS"})");
  const std::string text = first_of(workload, hopper()).steps.at(0).source.text;
  EXPECT_THAT(text, testing::Not(HasSubstr("zebra")));
}

TEST(Space, RefusesAConfigurationFromElsewhereWithTheReason) {
  const Workload workload = workload_from(kDense);
  Config config = persistent_config(128, 4);
  EXPECT_EQ(refusal_of(space_for(workload, hopper(), {})->lower(config)), "not refused");
  EXPECT_THAT(refusal_of(space_for(workload, turing(), {})->lower(config)),
              HasSubstr("'persistent_gemm' does not serve"));
  config["stages"] = int64_t{99};
  EXPECT_THAT(refusal_of(space_for(workload, hopper(), {})->lower(config)),
              HasSubstr("stages must be one of 3, 4"));
}

TEST(Space, TakesAStoredConfigurationThatIsOlderThanAKnobOfItsLaunch) {
  const auto space = space_for(
      workload_from(
          R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [8, 34, 34, 16], "w": [16, 3, 3, 16]}})"),
      hopper(), {});
  Config config{{"family", "narrow"}, {"warps", 2}, {"patch_h", 8}, {"patch_w", 16}};
  EXPECT_EQ(to_string(std::get<Candidate>(space->lower(config)).config.at("patches")), "1");
  config.erase("warps");
  EXPECT_THAT(refusal_of(space->lower(config)), HasSubstr("warps must be one of 1, 2"));
}

}  // namespace
}  // namespace kernmill::compiler::test
