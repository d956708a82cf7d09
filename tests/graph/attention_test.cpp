// Which spellings of attention become that operator. test_attention_in_graphs.py checks their results.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/graph/find_attention.hpp"
#include "compiler/graph/operations.hpp"
#include "compiler/graph/score_rule.hpp"
#include "compiler/graph/simplify.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/graph/models.hpp"

namespace kernmill::compiler::graph::test {
namespace {

using testing::ElementsAre;

/// "scale | score | visible"
std::string rule_of(std::string_view scores) {
  const std::optional<ScoreRule> rule = ScoreRule::of(Syntax::parse(scores, ""));
  if (!rule) return "refused";
  return Json(rule->scale).dump() + " | " + (rule->score ? rule->score->text() : "") + " | " +
         (rule->visible ? rule->visible->text() : "");
}

TEST(ScoreRule, TakesOutScalesAndMasks) {
  EXPECT_EQ(rule_of("float16(0.5 * float16(score) / 4)"), "0.125 |  | ");
  EXPECT_EQ(rule_of("where(a, -inf, score * 2 + where(b, 0, -inf)) + c"), "2.0 | score + c | !a && b");
  EXPECT_EQ(rule_of("8 * float16(tanh(score / 8))"), "0.125 | 8 * tanh(score) | ");
  EXPECT_EQ(rule_of("score / 2 + score"), "1.0 | score / 2 + score | ");
  EXPECT_EQ(rule_of("tanh(where(a, score, -inf))"), "1.0 | tanh(where(a, score, -inf)) | ");
}

TEST(ScoreRule, KeepsTheRoundingsThatDecideAWhollyMaskedRow) {
  EXPECT_EQ(rule_of("float16(float16(score) + a)"), "1.0 | float16(score + a) | ");
  EXPECT_EQ(rule_of("float16(where(a, score, -1e9))"), "1.0 |  | a");
  EXPECT_EQ(rule_of("where(a, score, -1e4)"), "1.0 | where(a, score, -10000) | ");
  for (const char* scores : {"log(score)", "1 / score", "where(score > 0, score, -inf)", "int8(score)", "a"})
    EXPECT_EQ(rule_of(scores), "refused") << scores;
}

/// Eight heads of 64 share two of keys. PyTorch multiplies them as stacks of matrices.
struct Layer : Builder {
  Json tensor(const std::string& name, int64_t heads) {
    return input(name, {{"shape", {2, heads, 512, 64}}, {"dtype", "float16"}});
  }
  Json repeated(const std::string& name) {
    const Json each = reshape(tensor(name, 2), {2, 2, 1, 512, 64});
    return reshape(node("broadcast", {{"x", each}}, {{"shape", {2, 2, 4, 512, 64}}}), {16, 512, 64});
  }
  Json scores() {
    const Json q = node("elementwise", {{"x", tensor("q", 8)}}, {{"expr", "x * 0.25"}, {"dtype", "float16"}});
    const Json k = node("transpose", {{"x", repeated("k")}}, {{"perm", {0, 2, 1}}});
    return reshape(node("matmul", {{"a", reshape(q, {16, 512, 64})}, {"b", k}}, {{"dtype", "float16"}}),
                   {2, 8, 512, 512});
  }
  Json softmax(const Json& x, int axis = 3) { return node("softmax", {{"x", x}}, {{"axis", axis}}); }
  Json mixed(const Json& weights, const char* dtype = "float16") {
    return node("matmul", {{"a", reshape(weights, {16, 512, 512})}, {"b", repeated("v")}},
                {{"dtype", dtype}});
  }

  OperatorGraph found(const Inputs& outputs) {
    OperatorGraph graph = *finish(outputs).operators();
    simplify(graph);
    find_attention(graph, compiler::test::ampere(), {}, false);
    return graph;
  }
};

std::vector<std::string> kernels_of(const OperatorGraph& graph) {
  std::vector<std::string> names;
  for (const Operation& operation : graph.operations) {
    if (kind_of(operation) >= Kind::reduction) names.push_back(operation.op);
  }
  return names;
}

TEST(FindAttention, ReadsOperandsFromBeforeTheirScalesAndRepeats) {
  Layer layer;
  const OperatorGraph graph =
      layer.found({{"y", layer.mixed(layer.softmax(layer.map("x / 2", {{"x", layer.scores()}})))}});
  EXPECT_EQ(graph.nodes(), Json::parse(R"([
      {"op": "attention", "inputs": {"q": "q", "k": "k", "v": "v"}, "scale": 0.125, "dtype": "float16"},
      {"op": "reshape", "inputs": {"x": 0}, "shape": [16, 512, 64]}])"));
}

TEST(FindAttention, SeesThroughTheViewsOfAnEinsumButNotThroughATranspose) {
  const auto kernels_with = [](const Shape& perm) {
    Layer layer;
    const Json turned =
        layer.node("transpose", {{"x", layer.reshape(layer.scores(), {16, 512, 1, 512})}}, {{"perm", perm}});
    return kernels_of(
        layer.found({{"y", layer.mixed(layer.softmax(layer.reshape(turned, {2, 8, 512, 512})))}}));
  };
  EXPECT_THAT(kernels_with({0, 1, 3, 2}), ElementsAre("attention"));
  EXPECT_THAT(kernels_with({0, 3, 2, 1}), ElementsAre("matmul", "softmax", "matmul"));
}

TEST(FindAttention, LooksForEmptyRowsUnlessTheGraphGuardsThem) {
  const auto kernels_with = [](const std::string& guard) {
    Layer layer;
    const Json mask = layer.input("mask", {{"shape", {2, 1, 1, 512}}, {"dtype", "bool"}});
    const Json scores =
        layer.map("where(m && index(-1) <= index(-2), x, -inf)", {{"x", layer.scores()}, {"m", mask}});
    return kernels_of(layer.found({{"y", layer.mixed(layer.map(guard, {{"p", layer.softmax(scores)}}))}}));
  };
  EXPECT_THAT(kernels_with("p"), ElementsAre("reduce", "attention"));
  EXPECT_THAT(kernels_with("where(isnan(p), 0, p)"), ElementsAre("attention"));
  EXPECT_THAT(kernels_with("where(isnan(p), 1, p)"), ElementsAre("matmul", "softmax", "matmul"));
}

TEST(FindAttention, LeavesWhatAttentionDoesNotCompute) {
  Layer layer;
  const Json scores = layer.scores();
  const Json weights = layer.softmax(scores);
  const Json y = layer.mixed(weights);
  const std::vector<Builder::Inputs> cases{{{"y", y}, {"scores", scores}},
                                           {{"y", y}, {"weights", weights}},
                                           {{"y", layer.mixed(layer.softmax(scores, 2))}},
                                           {{"y", layer.mixed(weights, "float32")}}};
  EXPECT_THAT(kernels_of(layer.found({{"y", y}})), ElementsAre("attention"));
  for (const Builder::Inputs& outputs : cases)
    EXPECT_THAT(kernels_of(layer.found(outputs)), testing::Not(testing::Contains("attention")))
        << Json(outputs);
}

}  // namespace
}  // namespace kernmill::compiler::graph::test
