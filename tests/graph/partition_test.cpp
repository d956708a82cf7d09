// Which kernels a model becomes, and how its memory is laid out.

#include "compiler/graph/partition.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/graph/cold_inputs.hpp"
#include "compiler/graph/memory.hpp"
#include "compiler/graph/operations.hpp"
#include "compiler/graph/stitch.hpp"
#include "compiler/space.hpp"
#include "core/error.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/graph/models.hpp"
#include "tests/graph/pretend_plans.hpp"

namespace kernmill::compiler::graph::test {
namespace {

using compiler::test::hopper;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

const Features kAllFeatures{"offsets", "prepare", "ranges", "tensor_map"};

Partition cut(const Workload& workload, const Features& features = kAllFeatures) {
  return partition(workload, hopper(), {features});
}

std::map<std::string, int> count_calls(const Partition& parts) {
  std::map<std::string, int> counts;
  for (const Partition::Call& call : parts.calls) ++counts[main_operator(parts.regions[call.region])];
  return counts;
}

const Buffer& buffer_of(const Plan& plan, const std::string& name) {
  return *std::ranges::find(plan.buffers, name, [](const Buffer& buffer) { return buffer.tensor.name; });
}

Error error_of(const Workload& workload, const Constraints& constraints) {
  try {
    partition(workload, hopper(), constraints);
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode::cancelled, "it fits"};
}

TEST(Partition, GivesEachConvolutionOfResNetItsEpilogueAndSharesLikeLayers) {
  const Partition parts = cut(resnet50(1));
  EXPECT_THAT(count_calls(parts),
              ElementsAre(Pair("conv2d", 53), Pair("dense", 1), Pair("pool2d", 1), Pair("reduce", 1)));
  EXPECT_EQ(parts.regions.size(), 27);
}

TEST(ColdInputs, AreTheWeightsOfAModelThatOutgrowsTheCacheAndNotWhatWasJustComputed) {
  const Partition parts = cut(resnet50(1));
  const std::vector<ColdInputs> cold = cold_inputs(parts);
  for (const Partition::Call& call : parts.calls) {
    if (call.once) continue;
    for (const TensorDesc& input : parts.regions[call.region].inputs()) {
      const bool is_callers = parts.tensors[call.tensors.at(input.name)].role == Role::input;
      EXPECT_EQ(std::ranges::count(cold[call.region], input.name), is_callers) << to_string(input.shape);
    }
  }
}

TEST(ColdInputs, AreNoneForALookupInALargeTable) {
  Builder model;
  const Json ids = model.input("ids", {{"shape", {8}}, {"dtype", "int64"}});
  const Json rows = model.node("embedding", {{"w", model.weight({500'000, 256})}, {"index", ids}});
  const Partition parts = cut(model.finish({{"y", model.linear(model.linear(rows, 256, 512), 512, 256)}}));
  EXPECT_THAT(cold_inputs(parts), testing::Each(testing::IsEmpty()));
}

TEST(ColdInputs, AreNoneWhereAllFitsInTheCacheAndOnACpu) {
  Partition roomy = cut(resnet50(1));
  Partition on_cpu = roomy;
  roomy.device.limits.cache_bytes = int64_t{1} << 30;
  on_cpu.device.is_cpu = true;
  EXPECT_THAT(cold_inputs(roomy), testing::Each(testing::IsEmpty()));
  EXPECT_THAT(cold_inputs(on_cpu), testing::Each(testing::IsEmpty()));
}

TEST(Partition, KeepsTheChannelsLastBetweenConvolutions) {
  for (const Partition::Tensor& tensor : cut(resnet50(2)).tensors) {
    if (tensor.role == Role::scratch && tensor.view.shape.size() == 4 && tensor.view.shape[2] != 1) {
      EXPECT_EQ(tensor.view.strides[1], 1) << to_string(tensor.view.shape);
    }
  }
}

TEST(Partition, GivesAGroupedConvolutionOneLayoutWhateverItsCallersTensorsHave) {
  const Json first{{"shape", {8, 64, 28, 28}}, {"dtype", "float16"}};
  Json last = first;
  last["strides"] = {64 * 28 * 28, 1, 64 * 28, 64};
  for (const int64_t group : {1, 4}) {
    for (const auto& [x, dy] : {std::pair(first, last), std::pair(last, first), std::pair(last, last)}) {
      Builder model;
      const Json w =
          model.input("w", {{"shape", {64, group, 3, 3}}, {"dtype", "float16"}, {"constant", true}});
      const Json attributes{{"groups", 64 / group}, {"padding", 1}, {"dtype", "float16"}};
      const Json y = model.node("conv2d", {{"x", model.input("x", x)}, {"w", w}}, attributes);
      const Json dx =
          model.node("conv2d_grad", {{"x", "x"}, {"w", w}, {"dy", model.input("dy", dy)}}, attributes);
      const Partition parts = cut(model.finish({{"y", model.relu(y)}, {"dx", dx}, {"dw", {dx, "dw"}}}));
      int convolutions = 0;
      for (const Workload& region : parts.regions) {
        if (!main_operator(region).starts_with("conv")) continue;
        ++convolutions;
        const Config config = space_for(region, hopper(), parts.region_constraints)->proposals().at(0);
        EXPECT_THAT(to_string(config.at("family")), testing::MatchesRegex("(window|narrow).*"))
            << region.text();
      }
      EXPECT_EQ(convolutions, 3);
    }
  }
}

TEST(Partition, GivesAPoolingsGradientTheLayoutOfItsOperandsAndNotOfAConstant) {
  const Partition parts = cut(Workload::parse(Json::parse(R"({"op": "graph", "outputs": {"dx": 2},
      "inputs": {"dy": {"shape": [2, 16, 4, 4], "strides": [256, 1, 64, 16]}}, "nodes": [
      {"op": "fill", "inputs": {}, "shape": [2, 16, 8, 8], "value": 0, "dtype": "float32"},
      {"op": "pool2d_grad", "inputs": {"x": 0, "dy": "dy"}, "mode": "avg", "kernel": 2},
      {"op": "pool2d", "inputs": {"x": 1}, "mode": "max", "kernel": 3}]})")));
  const auto between = std::ranges::find(parts.tensors, Role::scratch, &Partition::Tensor::role);
  ASSERT_NE(between, parts.tensors.end());
  EXPECT_EQ(between->view.strides, (Sizes{1024, 1, 128, 16}));
}

TEST(Partition, HasAProjectionReadAttentionsHeadsWhereTheyLie) {
  const Partition parts =
      cut(Workload::parse(Json::parse(R"({"op": "graph", "dtype": "float16", "outputs": {"y": 4},
      "inputs": {"x": [2, 40, 4, 16], "w": [64, 64]}, "nodes": [
      {"op": "transpose", "inputs": {"x": "x"}, "perm": [0, 2, 1, 3]},
      {"op": "attention", "inputs": {"q": 0, "k": 0, "v": 0}, "dtype": "float16"},
      {"op": "transpose", "inputs": {"x": 1}, "perm": [0, 2, 1, 3]},
      {"op": "reshape", "inputs": {"x": 2}, "shape": [80, 64]},
      {"op": "dense", "inputs": {"x": 3, "w": "w"}}]})")));
  EXPECT_THAT(count_calls(parts), ElementsAre(Pair("attention", 1), Pair("dense", 1)));
}

TEST(Partition, LeavesAnEncoderItsProductsAndOneKernelForEachNormAndAttention) {
  for (const Json& length : {Json(128), Json("T")}) {
    // One reduction finds the rows that the mask hides wholly.
    EXPECT_THAT(count_calls(cut(encoder(2, 3, length))),
                ElementsAre(Pair("attention", 2), Pair("matmul", 12), Pair("reduce", 6)));
  }
}

/// The code of each region's first proposal, as it is lowered for another batch.
void expect_same_code(const Workload& first, const Workload& second) {
  const Partition one = cut(first);
  const Partition other = cut(second);
  ASSERT_EQ(one.regions.size(), other.regions.size());
  const auto digests = [](const Lowered& lowered) {
    std::vector<std::string> all;
    for (const Step& step : std::get<Candidate>(lowered).steps) all.push_back(step.source.digest());
    return all;
  };
  for (size_t i = 0; i < one.regions.size(); ++i) {
    SCOPED_TRACE(one.regions[i].text());
    EXPECT_EQ(one.regions[i].sizeless_key(), other.regions[i].sizeless_key()) << other.regions[i].text();
    const auto space = space_for(one.regions[i], hopper(), one.region_constraints);
    const Config config = space->proposals().front();
    EXPECT_EQ(digests(space->lower(config)),
              digests(space_for(other.regions[i], hopper(), one.region_constraints)->lower(config)));
  }
}

TEST(Partition, GivesResNetTheSameCodeAtAnotherBatch) { expect_same_code(resnet50(1), resnet50(3)); }
TEST(Partition, GivesAnEncoderTheSameCodeAtAnotherBatch) {
  expect_same_code(encoder(1, 1, 128), encoder(1, 3, 128));
}

TEST(Partition, GivesAClassTokenTheSameCodeAtAnotherBatch) {
  const auto model = [](int64_t batch) {
    Builder graph;
    const Json token =
        graph.node("broadcast", {{"x", graph.weight({1, 1, 64})}}, {{"shape", {batch, 1, 64}}});
    const Json all = graph.node("concatenate", {{"a", token}, {"b", graph.input("x", {batch, 16, 64})}},
                                {{"axis", 1}, {"order", {"a", "b"}}});
    return graph.finish({{"y", graph.linear(all, 64, 64)}});
  };
  expect_same_code(model(1), model(5));
}

TEST(Partition, HoldsValuesInLittleMoreThanTheirPeak) {
  for (const Workload& model : {resnet50(1), encoder(3, 2, 128)}) {
    const Partition parts = cut(model);
    std::vector<Block> live;
    for (const Partition::Tensor& tensor : parts.tensors) {
      if (tensor.role == Role::scratch)
        live.push_back({tensor.bytes(), tensor.lifetime->first, tensor.lifetime->second});
    }
    EXPECT_LE(stitch(parts, pretend_plans(parts)).plan.scratch_bytes(), peak_bytes(live) * 11 / 10);
    EXPECT_LE(pretend_plan(model, hopper()).scratch_bytes(), peak_bytes(live) * 3 / 2);
  }
}

TEST(Partition, TakesNoNoticeOfNamesRepeatsOrWhatNobodyReads) {
  const auto regions_for = [](const std::string& name, bool wasteful) {
    Builder graph;
    Json x = graph.input(name, {8, 32});
    const Json w = graph.weight({32, 32});
    if (wasteful) x = graph.reshape(graph.reshape(x, {256}), {8, 32});
    const Json y = graph.node("matmul", {{"a", x}, {"b", w}});
    if (wasteful) graph.node("softmax", {{"x", y}});
    const Json again = wasteful ? graph.node("matmul", {{"a", x}, {"b", w}}) : y;
    std::vector<std::string> keys;
    for (const Workload& region :
         cut(graph.finish({{name + "'",
                            graph.node("softmax", {{"x", graph.map("a * b", {{"a", y}, {"b", again}})}})}}))
             .regions)
      keys.push_back(region.key());
    return keys;
  };
  EXPECT_EQ(regions_for("a", false).size(), 2);
  EXPECT_EQ(regions_for("a", false), regions_for("z", true));
}

TEST(Partition, LetsConvolutionsWriteIntoTheirConcatenationWhereBuffersMayHaveOffsets) {
  Builder graph;
  const Json x = graph.input("x", {2, 8, 6, 6});
  const Json joined = graph.node(
      "concatenate", {{"a", graph.relu(graph.convolution(x, 8, 8, 1))}, {"b", graph.convolution(x, 8, 4, 3)}},
      {{"axis", 1}, {"order", {"a", "b"}}});
  const Workload model = graph.finish({{"y", graph.convolution(joined, 12, 8, 1)}});
  EXPECT_THAT(count_calls(cut(model)), ElementsAre(Pair("conv2d", 3)));
  EXPECT_THAT(count_calls(cut(model, {})), ElementsAre(Pair("concatenate", 1), Pair("conv2d", 3)));
}

TEST(Partition, GivesANormsGradientOneKernelForItsRowsAndOneForItsColumns) {
  Builder graph;
  const Json x = graph.input("x", {512, 256});
  const Json dy = graph.input("dy", {512, 256});
  const Json scale = graph.input("rstd", {512, 1});
  const Json normal =
      graph.map("(a - b) * c", {{"a", x}, {"b", graph.input("mean", {512, 1})}, {"c", scale}});
  const Json weighted = graph.map("a * b", {{"a", dy}, {"b", graph.input("gamma", {256})}});
  const Json slope = graph.mean(graph.map("a * b", {{"a", weighted}, {"b", normal}}), {1});
  const Json dx = graph.map(
      "(a - b - c * d) * e",
      {{"a", weighted}, {"b", graph.mean(weighted, {1})}, {"c", normal}, {"d", slope}, {"e", scale}});
  const Partition parts =
      cut(graph.finish({{"dx", dx},
                        {"dgamma", graph.mean(graph.map("a * b", {{"a", dy}, {"b", normal}}), {0})},
                        {"dbeta", graph.mean(dy, {0})}}));
  EXPECT_THAT(count_calls(parts), ElementsAre(Pair("reduce", 2)));
  EXPECT_EQ(std::ranges::count(parts.tensors, Role::scratch, &Partition::Tensor::role), 0);
}

TEST(Partition, SumsBesideACopyUnlessThatTransposes) {
  const auto calls = [](const Shape& strides) {
    Builder graph;
    const Json x = graph.input("x", {{"shape", {1024, 512}}, {"strides", strides}});
    const Json y = graph.map("a * 2", {{"a", x}});
    return cut(graph.finish({{"y", y},
                             {"mean", graph.mean(x, {0})},
                             {"other", graph.linear(graph.input("z", {4, 8}), 8, 8)}}))
        .calls.size();
  };
  EXPECT_EQ(calls({512, 1}), 2);
  EXPECT_EQ(calls({1, 1024}), 3);
}

TEST(Partition, ComputesWhatFollowsFromWeightsOnceIfTheLauncherCanKeepIt) {
  Builder graph;
  const Json w = graph.map("a * b", {{"a", graph.weight({32, 16})}, {"b", graph.weight({16})}});
  const Workload model =
      graph.finish({{"y", graph.node("matmul", {{"a", graph.input("x", {4, 32})}, {"b", w}})}});
  const Plan prepared = pretend_plan(model, hopper(), kAllFeatures);
  EXPECT_THAT(prepared.launches,
              ElementsAre(testing::Field(&Launch::once, true), testing::Field(&Launch::once, false)));
  EXPECT_EQ(buffer_of(prepared, "prepared0").role, Role::prepared);
  EXPECT_EQ(prepared.time_us, 1);
  EXPECT_EQ(pretend_plan(model, hopper()).required, Features{});
}

TEST(Partition, UpdatesAnInputInPlaceAndKeepsValuesInOneThatIsDonated) {
  Builder graph;
  const Json state = graph.input("state", {4, 32});
  Json x = graph.input("x", {{"shape", {4, 32}}, {"donated", true}});
  for (int layer = 0; layer < 3; ++layer) x = graph.linear(x, 32, 32);
  const Plan plan =
      pretend_plan(graph.finish({{"state", graph.map("a + b", {{"a", state}, {"b", x}})}}), hopper());
  EXPECT_EQ(buffer_of(plan, "state").role, Role::inout);
  EXPECT_EQ(buffer_of(plan, "x").role, Role::inout);
  EXPECT_EQ(plan.scratch_bytes(), 4 * 32 * 4);
}

TEST(Partition, ScattersIntoAnInputWithNoCopyUnlessItsOldValuesAreRead) {
  const auto plan_of = [](bool reads_old) {
    Builder graph;
    const Json cache = graph.input("cache", {4, 512, 32});
    const Json index = graph.input("index", {{"shape", {4, 1, 32}}, {"dtype", "int64"}});
    const Json updated = graph.node(
        "scatter", {{"x", cache}, {"index", index}, {"src", graph.input("key", {4, 1, 32})}}, {{"axis", 1}});
    return pretend_plan(
        graph.finish({{"cache", updated}, {"y", graph.mean(reads_old ? cache : updated, {1})}}), hopper());
  };
  const Plan in_place = plan_of(false);
  EXPECT_THAT(in_place.launches, testing::SizeIs(2));
  EXPECT_EQ(buffer_of(in_place.regions.at(in_place.calls.front().region), "in2").role, Role::inout);
  EXPECT_EQ(in_place.scratch_bytes(), 0);
  EXPECT_EQ(plan_of(true).scratch_bytes(), 4 * 512 * 32 * 4);
}

TEST(Partition, GivesSmallUpdatesThatAreAlikeOneLaunch) {
  const auto counters = [](const Shape& shape) {
    Builder graph;
    Builder::Inputs updates;
    for (int layer = 0; layer < 20; ++layer) {
      const std::string name = "count" + std::to_string(layer);
      updates[name] = graph.map("a + 1", {{"a", graph.input(name, shape)}});
    }
    return graph.finish(updates);
  };
  // Sixteen sums and four, and then their copies.
  EXPECT_EQ(cut(counters({8})).calls.size(), 4);
  EXPECT_EQ(cut(counters({1 << 20})).calls.size(), 40);
}

TEST(Partition, NeverJoinsLikeKernelsOfWhichOneWaitsForAnother) {
  Builder graph;
  Json x = graph.input("x", {4, 32});
  const Json w = graph.weight({32, 32});
  for (int layer = 0; layer < 3; ++layer) {
    const Json half = graph.node("slice", {{"x", x}}, {{"axis", 1}, {"stop", 16}});
    const Json twice =
        graph.node("concatenate", {{"p", half}, {"q", half}}, {{"axis", 1}, {"order", {"p", "q"}}});
    x = graph.node("matmul", {{"a", twice}, {"b", w}});
  }
  EXPECT_THAT(count_calls(cut(graph.finish({{"y", x}}), {})),
              ElementsAre(Pair("concatenate", 3), Pair("matmul", 3)));
}

TEST(Partition, ReadsTheOperandsOfADenseLayersGradientsWhereTheyLie) {
  const auto gradients = [](const Json& described) {
    Builder graph;
    const Json dy = graph.reshape(graph.input("dy", described), {512, 96});
    const Json turned = graph.node("transpose", {{"x", dy}}, {{"perm", {1, 0}}});
    return cut(
        graph.finish({{"dx", graph.node("matmul", {{"a", dy}, {"b", graph.input("w", {96, 64})}})},
                      {"dw", graph.node("matmul", {{"a", turned}, {"b", graph.input("x", {512, 64})}})}}));
  };
  EXPECT_THAT(count_calls(gradients({4, 128, 96})), ElementsAre(Pair("matmul", 2)));
  // Heads that lie apart need a copy, but only one.
  EXPECT_THAT(count_calls(gradients({{"shape", {4, 128, 3, 32}}, {"strides", {12288, 32, 4096, 1}}})),
              ElementsAre(Pair("elementwise", 1), Pair("matmul", 2)));
}

TEST(Partition, GivesAProductItsActivationWhereBothAreKeptInOtherShapes) {
  Builder graph;
  const Json product = graph.linear(graph.input("x", {512, 64}), 64, 96);
  const Json active = graph.map("gelu(a)", {{"a", graph.reshape(product, {4, 128, 96})}});
  EXPECT_FALSE(needs_partition(graph.finish({{"saved", product}, {"y", active}})));
}

TEST(Partition, RefusesWhatCannotFitBeforeAnythingIsCompiled) {
  EXPECT_THAT(error_of(resnet50(1), {.max_scratch_bytes = 1 << 20}).what(),
              HasSubstr("max_scratch_bytes allows 1048576"));
  EXPECT_EQ(error_of(resnet50(20'000), {}).code(), ErrorCode::too_large);
}

TEST(Partition, IsNeededUnlessOneKernelDoesWell) {
  const auto product_of = [](const std::string& expr) {
    Builder graph;
    const Json x = graph.map(expr, {{"a", graph.input("x", {64, 64})}});
    return graph.finish({{"y", graph.relu(graph.linear(x, 64, 64))}});
  };
  EXPECT_FALSE(needs_partition(product_of("a")));
  EXPECT_TRUE(needs_partition(product_of("exp(a)")));
  EXPECT_FALSE(needs_partition(Workload::parse({{"op", "softmax"}, {"inputs", {{"x", {4}}}}})));
}

TEST(Partition, TakesTenThousandNodesAndFourThousandInputs) {
  Builder graph;
  Json x = graph.input("x", {4, 16});
  for (int layer = 0; layer < 2000; ++layer)
    x = graph.node("softmax",
                   {{"x", graph.map("a + b", {{"a", graph.relu(graph.linear(x, 16, 16))}, {"b", x}})}});
  const Plan plan = pretend_plan(graph.finish({{"y", x}}), hopper(), kAllFeatures);
  EXPECT_EQ(plan.launches.size(), 4000);
  EXPECT_EQ(plan.regions.size(), 2);
}

}  // namespace
}  // namespace kernmill::compiler::graph::test
