// Attention's kernels for Hopper. KERNMILL_CASES sets how many random workloads a GPU tries.

#include <functional>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "runtime/nvrtc.hpp"
#include "tests/families/patient_trial.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/samples.hpp"

namespace kernmill::compiler::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Its tensors lie as a projection leaves them.
Json attention_of(std::string_view op, int64_t batch, std::array<int64_t, 2> heads,
                  std::array<int64_t, 2> lengths, std::array<int64_t, 2> sizes) {
  const auto view = [&](int64_t count, int64_t length, int64_t size) {
    return Json{{"shape", {batch, count, length, size}},
                {"strides", {length * count * size, size, count * size, 1}}};
  };
  Json json{{"op", op}, {"dtype", "bfloat16"}};
  json["inputs"]["q"] = view(heads[0], lengths[0], sizes[0]);
  json["inputs"]["k"] = view(heads[1], lengths[1], sizes[0]);
  json["inputs"]["v"] = view(heads[1], lengths[1], sizes[1]);
  return json;
}

Json with(Json json, std::string_view more) {
  json.merge_patch(Json::parse(more));
  return json;
}

Candidate first_answer(const Json& json, const Constraints& constraints = {}) {
  const auto space = space_for(Workload::parse(json), hopper(), constraints);
  return std::get<Candidate>(space->lower(space->proposals().at(0)));
}

bool is_for_hopper(const Candidate& candidate) {
  return to_string(candidate.config.at("family")).starts_with("wgmma_attention");
}

TEST(HopperAttention, IsTheFirstAnswerForLongPromptsAndKeepsItsProductsInFlight) {
  for (
      const Json& json :
      {with(attention_of("attention", 2, {16, 4}, {4096, 4096}, {128, 128}), R"({"causal": true})"),
       with(
           attention_of("attention", 16, {12, 12}, {1000, 1000}, {80, 64}),
           R"({"dtype": "float16", "outputs": ["out", "lse"], "inputs": {"mask": [16, 1, 1000, 1000], "key_lengths": [16]}})"),
       with(attention_of("attention_grad", 8, {12, 4}, {1024, 1024}, {64, 64}), R"({"causal": true})")}) {
    Candidate candidate = first_answer(json);
    EXPECT_TRUE(is_for_hopper(candidate)) << json;
    for (Step& step : candidate.steps) {
      step.source.options.emplace_back("--ptxas-options=-v");
      const runtime::Compiled compiled = runtime::compile_cuda(step.source, hopper());
      ASSERT_TRUE(compiled.binary) << json << ": " << compiled.log;
      EXPECT_THAT(compiled.log, Not(HasSubstr("Performance Loss"))) << json;
    }
  }
}

TEST(HopperAttention, LeavesWhatTmaCannotReadToOtherKernels) {
  const Json usual = attention_of("attention", 2, {8, 8}, {2048, 2048}, {64, 64});
  EXPECT_TRUE(is_for_hopper(first_answer(usual)));
  EXPECT_FALSE(is_for_hopper(first_answer(usual, {.features = {}})));
  for (const char* change : {R"({"dtype": "float32"})", R"({"inputs": {"k": {"alignment": 8}}})",
                             R"({"inputs": {"v": {"strides": [1048576, 131072, 1, 2048]}}})",
                             R"({"inputs": {"q": {"strides": [1114112, 68, 544, 1]}}})",
                             R"({"inputs": {"v": {"dtype": "float16"}}})"})
    EXPECT_FALSE(is_for_hopper(first_answer(with(usual, change)))) << change;
}

TEST(HopperAttention, PacksASharedMaskOnlyWithinTheScratchThatItMayTake) {
  const Json json = with(attention_of("attention", 4, {16, 16}, {2048, 2048}, {64, 64}),
                         R"({"inputs": {"mask": [4, 1, 2048, 2048]}})");
  EXPECT_EQ(first_answer(json).steps.size(), 2);
  const Candidate frugal = first_answer(json, {.max_scratch_bytes = 0});
  EXPECT_EQ(Plan{.buffers = frugal.buffers}.scratch_bytes(), 0);
}

Json random_attention(RandomWorkloads& random) {
  const auto chance = [&](int64_t one_in) { return random.between(1, one_in) == 1; };
  const auto pick = [&](const Json& choices) {
    return choices.at(random.between(0, std::ssize(choices) - 1));
  };
  const bool is_gradient = chance(2);
  const int64_t batch = random.between(1, 3);
  const int64_t kv_heads = random.between(1, 3);
  const int64_t heads = kv_heads * random.between(1, 3);
  const int64_t queries = chance(4) ? 256 : random.between(1, 600);
  const int64_t keys = chance(4) ? 384 : random.between(1, 600);
  const int64_t size = pick({8, 40, 64, 64, 80, 96, 128, 128, 192, 256});
  const int64_t value_size = chance(4) ? pick({24, 128}).get<int64_t>() : size;
  Json json = attention_of(is_gradient ? "attention_grad" : "attention", batch, {heads, kv_heads},
                           {queries, keys}, {size, value_size});
  json["dtype"] = pick({"float16", "bfloat16"});
  json["causal"] = pick({false, "top_left", "bottom_right"});
  if (chance(2)) json["outputs"] = is_gradient ? pick({"dq", "dk", "dv"}) : Json::array({"out", "lse"});
  Json& inputs = json["inputs"];
  if (chance(6)) inputs["k"]["strides"][0] = 0;
  if (chance(3)) inputs["key_lengths"] = Json::array({batch});
  if (chance(3)) inputs["mask"] = {batch, 1, chance(2) ? queries : 1, keys};
  if (chance(4))
    inputs["bias"] = {{"shape", {heads, chance(3) ? 1 : queries, keys}},
                      {"dtype", pick({json["dtype"], "float32"})}};
  if (chance(4)) json["visible"] = pick({"position - index(3) < 90", "mod(index(3) + index(1), 3) != 0"});
  if (chance(4))
    json["score"] = pick({"4 * tanh(score / 4)", "score - exp2(-index(1)) * abs(position - index(3))"});
  if (chance(5)) {
    json["dropout"] = 0.3;
    inputs["seed"] = inputs["offset"] = Json::array();
  }
  return json;
}

std::pair<Workload, Candidate> random_case(int seed, DeviceInfo device) {
  RandomWorkloads random(static_cast<uint64_t>(seed));
  Workload workload = Workload::parse(random_attention(random));
  // With few units, each block takes many items even of a small workload.
  device.limits.units = random.between(1, 9);
  std::vector<Candidate> candidates = sample_families(*space_for(workload, device, {}), random);
  std::erase_if(candidates, std::not_fn(is_for_hopper));
  return {std::move(workload), std::move(candidates.at(0))};
}

TEST(HopperAttention, CompilesInRandomConfigurations) {
  const int first = setting("KERNMILL_SEED", 1);
  for (int seed = first; seed < first + setting("KERNMILL_CASES", 3); ++seed) {
    const auto [workload, candidate] = random_case(seed, hopper());
    for (const Step& step : candidate.steps) {
      const runtime::Compiled compiled = runtime::compile_cuda(step.source, hopper());
      EXPECT_TRUE(compiled.binary) << workload.text() << '\n' << to_string(candidate.config) << compiled.log;
    }
  }
}

class HopperAttentionKernels : public OnEachDevice {};
INSTANTIATE_TEST_SUITE_P(On, HopperAttentionKernels, testing::Values(DeviceKind::cuda),
                         testing::PrintToStringParamName());

TEST_P(HopperAttentionKernels, AreRightInRandomConfigurations) {
  if (device().compute_capability != 90) GTEST_SKIP() << "only Hopper has wgmma";
  const int first = setting("KERNMILL_SEED", 1);
  for (int seed = first; seed < first + setting("KERNMILL_CASES", 24); ++seed) {
    const auto [workload, candidate] = random_case(seed, device());
    const Verdict verdict = patient_trial(bench(), workload, candidate);
    EXPECT_TRUE(verdict.status == TrialStatus::ok && verdict.conclusive)
        << "seed " << seed << ": " << workload.text() << '\n'
        << to_string(candidate.config) << '\n'
        << verdict.message;
  }
}

}  // namespace
}  // namespace kernmill::compiler::test
