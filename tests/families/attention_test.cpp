// Attention's regions and kernels, and that the validator finds their flaws.
// KERNMILL_CASES sets how many random workloads are drawn, and KERNMILL_SEED the first seed.

#include "compiler/region/attention.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "compiler/region/fusion.hpp"
#include "tests/families/patient_trial.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/samples.hpp"

namespace kernmill::compiler::test {
namespace {

using Coordinates = std::map<size_t, int64_t>;

/// Of an expression of integers that reads no memory.
int64_t evaluate(const Expression& value, const Coordinates& at) {
  if (value.op() == Op::index) return at.at(value.source());
  if (value.op() == Op::constant) return value.size().value();
  std::array<int64_t, 3> x{};
  std::ranges::transform(value.operands(), x.begin(),
                         [&](const Expression& each) { return evaluate(each, at); });
  return value.op() == Op::cast ? cast_to_integer(value.dtype(), x[0])
                                : apply_integer(value.op(), x[0], x[1], x[2]);
}

/// How many of the 4 x 4 tiles of 24 queries and 32 keys are decided by their corners, each rightly.
int decided_tiles(std::string_view visible) {
  using enum Attention::Loop;
  const Workload workload = workload_from(fmt::format(
      R"({{"op": "attention", "inputs": {{"q": [1, 1, 24, 8], "k": [1, 1, 32, 8], "v": [1, 1, 32, 8]}}, "visible": "{}"}})",
      visible));
  const Attention attention = *fuse(workload.graph()).at(0).region.attention;
  int decided = 0;
  for (int64_t tile = 0; tile < 48; ++tile) {
    const int64_t i = tile / 8 * 4;
    const int64_t j = tile % 8 * 4;
    int64_t seen = 0;
    for (int64_t pair = 0; pair < 16; ++pair)
      seen += evaluate(attention.visible, {{query, i + pair / 4}, {key, j + pair % 4}});
    const Coordinates corners{{query, i}, {key, j}, {last_query, i + 3}, {last_key, j + 3}};
    const bool is_skipped = evaluate(attention.may_see_some, corners) == 0;
    const bool is_full = evaluate(attention.sees_all, corners) != 0;
    EXPECT_TRUE((!is_skipped || seen == 0) && (!is_full || seen == 16))
        << visible << " at " << i << ", " << j;
    decided += is_skipped || is_full ? 1 : 0;
  }
  return decided;
}

TEST(AttentionRegion, DecidesTilesByTheirCorners) {
  EXPECT_EQ(decided_tiles("index(3) <= position"), 42);
  EXPECT_EQ(decided_tiles("index(3) <= index(2) && index(2) - index(3) < 8"), 38);
  EXPECT_EQ(decided_tiles("floor_div(index(2), 8) == floor_div(index(3), 8)"), 48);
  EXPECT_EQ(decided_tiles("!(abs(index(2) - index(3)) > 4) || index(3) < 4"), 38);
  EXPECT_EQ(decided_tiles("mod(index(2) + index(3), 16) == 0"), 0);
  for (const char* visible : {"(index(2) - 12) * (index(3) - 16) >= 9", "-index(3) != -2 * index(2)",
                              "min(index(2), 9) > max(trunc_div(index(3) - 7, 3), 2)"})
    EXPECT_GT(decided_tiles(visible), 24) << visible;
}

TEST(AttentionRegion, HasAFirstAnswerForTheLargestHeadsOnEachKindOfDevice) {
  for (const DeviceInfo& device :
       {turing(), hopper(), opencl_device(false, 256, 32), opencl_device(true, 4096, 512)}) {
    for (const char* op : {"attention", "attention_grad"}) {
      const Workload workload = workload_from(fmt::format(
          R"({{"op": "{}", "inputs": {{"q": [2, 8, 4096, 256], "k": [2, 8, 4096, 256], "v": [2, 8, 4096, 255]}}}})",
          op));
      const auto space = space_for(workload, device, {});
      const Candidate first = std::get<Candidate>(space->lower(space->proposals().at(0)));
      // One head's scores alone would take 64 MiB.
      EXPECT_LE(Plan{.buffers = first.buffers}.scratch_bytes(), 1 << 20) << device.name << ' ' << op;
    }
  }
}

TEST(AttentionRegion, SplitsTheKeysOfAShortDecode) {
  const Workload workload = workload_from(
      R"({"op": "attention", "dtype": "bfloat16",
          "inputs": {"q": [1, 32, 1, 128], "k": [1, 8, 8192, 128], "v": [1, 8, 8192, 128]}})");
  EXPECT_GT(std::get<int64_t>(space_for(workload, hopper(), {})->proposals().at(0).at("splits")), 8);
}

TEST(AttentionRegion, TakesTensorCoresForEveryHeadFromAmpereOn) {
  for (const DeviceInfo& device : {ampere(), blackwell()}) {
    for (const int size : {40, 128, 256}) {
      for (const std::string op : {"attention", "attention_grad"}) {
        const Workload workload = workload_from(fmt::format(
            R"x({{"op": "{0}", "dtype": "bfloat16", "causal": true, "score": "tanh(score)",
                  "inputs": {{"q": [2, 8, 1024, {1}], "k": [2, 2, 1024, {1}], "v": [2, 2, 1024, {1}]}}}})x",
            op, size));
        EXPECT_EQ(to_string(space_for(workload, device, {})->proposals().at(0).at("family")),
                  op == "attention" ? "mma_attention" : "mma_attention_gradient")
            << device.name << ' ' << size;
      }
    }
  }
}

TEST(AttentionRegion, DecodesWithAShortCacheInOneLaunchOnHopper) {
  const Workload workload = workload_from(
      R"({"op": "attention", "dtype": "bfloat16",
          "inputs": {"q": [1, 32, 1, 64], "k": [1, 8, 1024, 64], "v": [1, 8, 1024, 64], "mask": [1, 1, 1, 1024]}})");
  const auto space = space_for(workload, hopper(), {});
  const Candidate first = std::get<Candidate>(space->lower(space->proposals().at(0)));
  ASSERT_EQ(first.steps.size(), 1);
  EXPECT_GE(first.steps[0].launch.grid[0], 32);
}

Workload random_attention(RandomWorkloads& random) {
  const auto chance = [&](int64_t one_in) { return random.between(1, one_in) == 1; };
  const auto pick = [&](const Json& choices) {
    return choices.at(random.between(0, std::ssize(choices) - 1));
  };
  const bool is_gradient = chance(3);
  const int64_t batch = random.between(1, 3);
  const int64_t kv_heads = random.between(1, 2);
  const int64_t heads = kv_heads * random.between(1, 3);
  const Json size = pick({1, 7, 16, 40, 64, 80, 256});
  const Json value_size = chance(3) ? pick({3, 24, 128}) : size;
  const Json queries = random.between(1, chance(2) ? 8 : 90);
  Json keys = random.between(1, 200);
  Json json{{"op", is_gradient ? "attention_grad" : "attention"},
            {"dtype", pick({"float32", "float16", "bfloat16"})},
            {"causal", pick({false, "top_left", "bottom_right"})},
            {"outputs", is_gradient ? pick({{"dq", "dk", "dv"}, {"dq", "dk", "dv"}, "dq", "dk", "dv"})
                                    : pick({"out", Json::array({"out", "lse"}), "lse"})}};
  Json& inputs = json["inputs"];
  Json cache{batch, kv_heads, keys};
  if (!is_gradient && chance(3)) {
    const int64_t pages = random.between(1, 9);
    cache = {random.between(1, 12), kv_heads, pick({1, 5, 16, 32})};
    keys = pages * cache[2].get<int64_t>();
    inputs["page_table"] = {batch, pages};
  } else if (chance(4)) {
    json["ranges"]["K"] = {30, 70};
    cache[2] = keys = "K";
  }
  inputs["q"] = {{"shape", {batch, heads, queries, size}}, {"alignment", pick({4, 16, 16})}};
  inputs["k"] = {cache[0], cache[1], cache[2], size};
  inputs["v"] = {cache[0], cache[1], cache[2], value_size};
  if (chance(2)) inputs["key_lengths"] = Json::array({batch});
  if (chance(3)) inputs["mask"] = {batch, 1, chance(2) ? queries : Json(1), keys};
  if (chance(4)) inputs["bias"] = {heads, queries, keys};
  if (chance(3)) json["visible"] = pick({"position - index(3) < 20", "mod(index(3) + index(1), 3) != 0"});
  if (chance(3))
    json["score"] = pick({"4 * tanh(score / 4)", "score - exp2(-index(1)) * abs(position - index(3))"});
  if (chance(4)) {
    json["dropout"] = 0.3;
    inputs["seed"] = Json::array();
  }
  return Workload::parse(json);
}

class AttentionKernels : public OnEachDevice {
 protected:
  /// The validator's verdict on the portable kernel's code with one piece of it replaced.
  std::string verdict_with(std::string_view json, std::string_view right, std::string_view wrong) {
    const Workload workload = workload_from(json);
    DeviceInfo without_tensor_cores = device();
    without_tensor_cores.compute_capability = std::min(device().compute_capability, 75);
    const auto space = space_for(workload, without_tensor_cores, {});
    Candidate candidate = std::get<Candidate>(space->lower(space->proposals().at(0)));
    bool is_replaced = false;
    for (Step& step : candidate.steps) {
      const size_t at = step.source.text.rfind(right);
      if (at == std::string::npos) continue;
      step.source.text.replace(at, right.size(), wrong);
      is_replaced = true;
    }
    EXPECT_TRUE(is_replaced) << right;
    return std::string(to_string(patient_trial(bench(), workload, candidate).status));
  }
};
KERNMILL_ON_EACH_DEVICE(AttentionKernels);

TEST_P(AttentionKernels, AreRightInRandomConfigurations) {
  const int first = setting("KERNMILL_SEED", 1);
  for (int seed = first; seed < first + setting("KERNMILL_CASES", device().is_cpu ? 1 : 40); ++seed) {
    RandomWorkloads random(static_cast<uint64_t>(seed));
    const Workload workload = random_attention(random);
    // Every other case gives a CPU the tiles that are meant for GPUs.
    DeviceInfo target = device();
    target.is_cpu = target.is_cpu && seed % 2 == 1;
    const std::vector<Candidate> candidates = sample_families(*space_for(workload, target, {}), random);
    EXPECT_FALSE(candidates.empty()) << workload.text();
    for (const Candidate& candidate : candidates) {
      const Verdict verdict = patient_trial(bench(), workload, candidate);
      EXPECT_TRUE(verdict.status == TrialStatus::ok && verdict.conclusive)
          << "seed " << seed << ": " << workload.text() << '\n'
          << to_string(candidate.config) << '\n'
          << verdict.message;
    }
  }
}

TEST_P(AttentionKernels, MayRoundTheirWeightsAsTensorCoresDo) {
  EXPECT_EQ(verdict_with(R"({"op": "attention_grad", "dtype": "float16", "dropout": 0.3, "outputs": ["dk"],
                             "inputs": {"q": [1, 3, 427, 80], "k": [1, 1, 48, 80], "v": [1, 1, 48, 80], "seed": [], "offset": []}})",
                         "probability * excess *", "round_to_float16(probability * excess) *"),
            "ok");
}

TEST_P(AttentionKernels, AreRefusedForFlawsThatFewInputsShow) {
  constexpr std::string_view kPaged = R"({"op": "attention", "dtype": "bfloat16", "causal": "bottom_right",
      "inputs": {"q": [8, 2, 4, 16], "k": [40, 1, 16, 16], "v": [40, 1, 16, 16], "page_table": [8, 12],
                 "key_lengths": [8]}})";
  EXPECT_EQ(verdict_with(kPaged, "", ""), "ok");
  // A maximum that starts from zero, NaN for a row with no key, and a bad page that is taken for a good one.
  EXPECT_EQ(verdict_with(kPaged, "maxima[l] = -INFINITE,", "maxima[l] = 0.0f,"), "wrong_result");
  EXPECT_EQ(verdict_with(kPaged, "sum == 0.0f ? 0.0f : values[i]", "values[i]"), "wrong_result");
  EXPECT_EQ(verdict_with(kPaged, "page = page_of(args, at);", "page = (uint64)page_of(args, at) % PAGES;"),
            "wrong_result");
  // One query of a hundred that a gradient loses.
  EXPECT_EQ(verdict_with(R"({"op": "attention_grad", "dtype": "float16", "outputs": ["dv"],
                             "inputs": {"q": [1, 1, 100, 16], "k": [1, 1, 100, 16], "v": [1, 1, 100, 16]}})",
                         "(row < tile.row_end)", "(row < tile.row_end) & (row != 63)"),
            "wrong_result");
}

}  // namespace
}  // namespace kernmill::compiler::test
