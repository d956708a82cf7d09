// Products with quantised weights or computed activations: what is recognised, which kernels it gets, and
// that those are right. KERNMILL_CASES sets how many random layers are drawn, and KERNMILL_SEED the first
// seed.

#include <map>
#include <set>

#include <gmock/gmock.h>

#include "compiler/graph/partition.hpp"
#include "compiler/region/fusion.hpp"
#include "compiler/region/packed_weights.hpp"
#include "runtime/nvrtc.hpp"
#include "tests/families/layer_cases.hpp"
#include "tests/families/patient_trial.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/samples.hpp"

namespace kernmill::compiler::test {
namespace {

using Activations = LayerCase::Activations;
using Words = std::vector<std::string>;
using testing::Contains;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::optional<PackedWeights> packed_weights_in(const LayerCase& layer) {
  const Region region = fuse(*layer.workload().graph_with(Variation::batch)).at(0).region;
  return packed_weights_of(region, layer_product_of(region).value(), dtype_named(layer.dtype).value());
}

std::string first_family(const LayerCase& layer, const DeviceInfo& device) {
  return to_string(space_for(layer.workload(), device, {})->proposals().front().at("family"));
}

TEST(PackedWeights, AreFoundHoweverTheirFieldsAreSpelt) {
  const auto fields = [](const char* stored, const Words& spelling) {
    return packed_weights_in({.stored = stored, .fields = spelling, .steps = {"q * s"}}).value().fields;
  };
  EXPECT_THAT(fields("uint8", {"shift_right(b, 4)", "bit_and(b, 15)"}), FieldsAre(4, true, false, 0));
  EXPECT_THAT(fields("uint8", {"mod(b, 16) - 8", "floor_div(b, 16) - 8"}), FieldsAre(4, false, false, 8));
  EXPECT_THAT(fields("int8", {"bit_and(shift_right(b, 4 * index(2)), 15)"}), FieldsAre(4, false, false, 0));
  EXPECT_THAT(fields("int8", {"shift_right(b, 4)", "shift_right(int8(shift_left(b, 4)), 4)"}),
              FieldsAre(4, true, true, 8));
  EXPECT_THAT(fields("int8", {"b"}), FieldsAre(8, false, true, 128));
  EXPECT_THAT(fields("uint8", {"b - 100"}), FieldsAre(8, false, false, 100));
}

TEST(PackedWeights, KeepTheOrderAndTheRoundingOfTheirSteps) {
  const PackedWeights weights = packed_weights_in({.steps = {"q * s + z", "q * 3"}, .group = 32}).value();
  EXPECT_EQ(weights.group, 32);
  EXPECT_THAT(weights.steps,
              testing::ElementsAre(FieldsAre(true, testing::_, false), FieldsAre(false, testing::_, true),
                                   FieldsAre(true, testing::_, true)));
}

TEST(PackedWeights, AreNotTakenForWhatDiffersInOneByte) {
  EXPECT_FALSE(packed_weights_in({.fields = {"min(b, 254)"}}));
  EXPECT_FALSE(packed_weights_in({.fields = {"bit_and(b, 15)", "bit_and(b, 15)"}}));
  EXPECT_FALSE(packed_weights_in({.steps = {"q * q * s"}}));
}

TEST(Layers, AreUnpackedInRegistersForFewRowsAndOnceForMany) {
  const auto layer = [](int rows, const char* dtype) {
    return LayerCase{.rows = rows, .columns = 8192, .k = 4096, .dtype = dtype, .group = 128};
  };
  EXPECT_EQ(first_family(layer(1, "bfloat16"), hopper()), "thin_gemm");
  EXPECT_EQ(first_family(layer(48, "float16"), ampere()), "thin_gemm");
  EXPECT_THAT(first_family(layer(8192, "bfloat16"), hopper()), StartsWith("unpacked_"));
  for (const DeviceInfo& device : {hopper(), opencl_device(true, 4096, 512)}) {
    EXPECT_EQ(first_family(layer(1, "float32"), device), "packed_gemv");
    EXPECT_THAT(first_family(layer(512, "float32"), device), StartsWith("unpacked_"));
  }
}

TEST(Layers, NeverKeepConstantWeightsUnpacked) {
  const LayerCase layer{.rows = 4096, .columns = 4096, .k = 4096, .constant = true};
  const auto space = space_for(layer.workload(), hopper(), {{"prepare", "tensor_map"}});
  const auto candidate = std::get<Candidate>(space->lower(space->proposals().front()));
  EXPECT_EQ(candidate.steps.size(), 2);
  EXPECT_THAT(candidate.buffers, testing::Each(testing::Field(&Buffer::role, testing::Ne(Role::prepared))));
}

/// Two layers, of which the second takes the norm of the first.
size_t calls_of_two_layers(int rows, const DeviceInfo& device, bool shows_norm = false) {
  graph::test::Builder graph;
  Json x = graph.input("x", {{"shape", {rows, 512}}, {"dtype", "float16"}});
  graph::test::Builder::Inputs outputs;
  for (const std::string name : {"first", "second"}) {
    const Json q = graph.input(name, {{"shape", {512, 512}}, {"dtype", "int8"}, {"constant", true}});
    const Json w = graph.node("elementwise", {{"q", q}}, {{"expr", "q * 0.125"}, {"dtype", "float16"}});
    if (name == "second") x = graph.node("rms_norm", {{"x", x}}, {{"dtype", "float16"}});
    if (name == "second" && shows_norm) outputs["norm"] = x;
    outputs["y"] = x = graph.node("dense", {{"x", x}, {"w", w}}, {{"dtype", "float16"}});
  }
  return graph::partition(graph.finish(outputs), device, {{"offsets", "prepare"}}).calls.size();
}

TEST(Layers, TakeTheirWeightsPackedAndOnlyAFewRowsOfANorm) {
  EXPECT_EQ(calls_of_two_layers(1, hopper()), 2);
  EXPECT_EQ(calls_of_two_layers(1, hopper(), true), 3);
  EXPECT_EQ(calls_of_two_layers(16, hopper()), 3);
  EXPECT_EQ(calls_of_two_layers(1, turing()), 3);
}

TEST(Layers, CompileIntoRegistersForEachGeneration) {
  const std::vector<LayerCase> layers{{.rows = 19, .columns = 1000, .k = 1280},
                                      {.k = 1024,
                                       .dtype = "float16",
                                       .activations = Activations::layer_norm,
                                       .stored = "int8",
                                       .fields = {"b"},
                                       .steps = {"(q - z) * s"},
                                       .scale_dtype = "float32",
                                       .has_epilogue = true}};
  for (const DeviceInfo& device : {ampere(), hopper(), blackwell()}) {
    for (const LayerCase& layer : layers) {
      const Config config{{"family", "thin_gemm"},
                          {"tile_rows", layer.rows == 1 ? 1 : 32},
                          {"wgmma", device.compute_capability == 90 && layer.rows != 1 ? 1 : 0},
                          {"fragments", 2},
                          {"warps_n", 4},
                          {"warps_k", 1},
                          {"step_bytes", 64},
                          {"stages", 3},
                          {"cluster", device.compute_capability == 90 ? 2 : 1},
                          {"split_k", 1}};
      Source source =
          std::get<Candidate>(space_for(layer.workload(), device, {})->lower(config)).steps.at(0).source;
      source.options.emplace_back("--ptxas-options=-v");
      const runtime::Compiled compiled = runtime::compile_cuda(source, device);
      ASSERT_TRUE(compiled.binary) << compiled.log;
      EXPECT_THAT(compiled.log, testing::Not(HasSubstr("Performance Loss")));
      EXPECT_THAT(compiled.log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"));
    }
  }
}

template <class Value>
Value one_of(RandomWorkloads& random, const std::vector<Value>& values) {
  return values[static_cast<size_t>(random.between(0, std::ssize(values) - 1))];
}

LayerCase random_layer(RandomWorkloads& random, bool is_small) {
  LayerCase layer{.dtype = one_of(random, Words{"bfloat16", "bfloat16", "float16", "float16", "float32"})};
  const bool computes = layer.dtype != "float32" && random.between(0, 2) == 0;
  if (computes) layer.activations = static_cast<Activations>(random.between(1, 3));
  layer.rows = random.between(1, computes ? 4 : one_of<int64_t>(random, {1, 8, 40, 140}));
  if (random.between(0, 7) == 0 && !is_small) layer.rows = "T";
  layer.columns =
      (computes ? 256 : 0) + (one_of<int64_t>(random, {1, 16}) * random.between(2, is_small ? 5 : 60));
  layer.k = one_of<int64_t>(random, {64, 192, 256}) * random.between(1, is_small ? 2 : 16);
  layer.group = one_of<int64_t>(random, {16, 32, 64, layer.k % 192 == 0 ? 96 : layer.k, layer.k});
  layer.stored = one_of(random, computes ? Words{"", "", "uint8"} : Words{"int8", "uint8"});
  layer.fields = one_of<Words>(random, {{"b"},
                                        {"b"},
                                        {"bit_and(shift_right(b, 4), 15)", "bit_and(b, 15)"},
                                        {"bit_xor(bit_and(shift_right(b, 4 * index(2)), 15), 8) - 8"}});
  layer.steps =
      one_of<Words>(random, {{"q - 8", "q * s"}, {"(q - z) * s"}, {"q * s", "q + z"}, {"q * s + z"}, {"q"}});
  layer.scale_dtype = one_of(random, Words{"", "", "float32"});
  layer.zero_dtype = one_of(random, Words{"uint8", "int8", layer.dtype});
  // Its scales and zero points must leave the weights smaller than they would be.
  if (layer.group == 16) layer.scale_dtype = "";
  layer.constant = random.between(0, 1) == 1;
  layer.has_epilogue = random.between(0, 1) == 1;
  return layer;
}

/// One of each family that serves the layer. Those for few rows get any values of their knobs, however slow.
std::vector<Candidate> candidates_for(const Space& space, RandomWorkloads& random) {
  using Knobs = std::map<std::string, std::vector<int64_t>>;
  const Knobs thin{{"tile_rows", {1, 2, 4, 8, 16, 32, 48, 64, 96}},
                   {"wgmma", {0}},
                   {"fragments", {1, 2, 4, 7}},
                   {"warps_n", {1, 2, 4, 7, 8}},
                   {"warps_k", {1, 2, 4, 8}},
                   {"step_bytes", {64, 128, 256, 512, 1024}},
                   {"stages", {2, 3, 4, 6}},
                   {"cluster", {1, 2, 4}},
                   {"split_k", {1, 2}}};
  Knobs hopper = thin;
  hopper["wgmma"] = {1};
  hopper["warps_n"] = {4, 8};
  const Knobs gemv{{"threads", {1, 128}},       {"lanes", {1, 4, 64}}, {"team_rows", {1, 2, 4}},
                   {"team_columns", {1, 2, 4}}, {"bytes", {4, 8, 16}}, {"unroll", {1, 2}}};
  std::vector<Candidate> candidates;
  const auto add = [&](const Config& config) {
    Lowered lowered = space.lower(config);
    if (auto* candidate = std::get_if<Candidate>(&lowered)) candidates.push_back(std::move(*candidate));
    return std::holds_alternative<Candidate>(lowered);
  };
  for (const auto& [family, knobs] :
       {std::pair("thin_gemm", thin), std::pair("thin_gemm", hopper), std::pair("packed_gemv", gemv)}) {
    for (int attempt = 0; attempt < 500; ++attempt) {
      Config config{{"family", family}};
      for (const auto& [knob, values] : knobs) config[knob] = one_of(random, values);
      if (add(config)) break;
    }
  }
  for (const Config& config : space.proposals()) {
    if (to_string(config.at("family")).starts_with("unpacked_") && add(config)) break;
  }
  return candidates;
}

class RandomLayers : public OnEachDevice {};
KERNMILL_ON_EACH_DEVICE(RandomLayers);

TEST_P(RandomLayers, AreRightInEachFamily) {
  const int first = setting("KERNMILL_SEED", 3);
  const int end = first + setting("KERNMILL_CASES", device().is_cpu ? 2 : 60);
  std::set<std::string> families;
  for (int seed = first; seed < end; ++seed) {
    RandomWorkloads random(static_cast<uint64_t>(seed));
    const Workload workload = random_layer(random, device().is_cpu).workload();
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + workload.text());
    ASSERT_FALSE(graph::needs_partition(workload));
    // Every other case gives a CPU the kernels that are meant for GPUs.
    DeviceInfo target = device();
    target.is_cpu = target.is_cpu && seed % 2 == 1;
    for (const Candidate& candidate :
         candidates_for(*space_for(workload, target, {{"prepare", "ranges"}}), random)) {
      families.insert(to_string(candidate.config.at("family")));
      const Verdict verdict = patient_trial(bench(), workload, candidate);
      EXPECT_EQ(to_string(verdict.status), "ok") << to_string(candidate.config) << "\n" << verdict.message;
    }
  }
  EXPECT_THAT(families, Contains("packed_gemv"));
  EXPECT_THAT(families, Contains(StartsWith("unpacked_")));
  EXPECT_EQ(families.contains("thin_gemm"),
            device().backend == Backend::cuda && device().compute_capability >= 80);
}

}  // namespace
}  // namespace kernmill::compiler::test
