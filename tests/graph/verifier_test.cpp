// Each test spoils a right plan in one way.

#include "compiler/graph/verifier.hpp"

#include <functional>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/graph/stitch.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/graph/models.hpp"
#include "tests/graph/pretend_plans.hpp"

namespace kernmill::compiler::graph::test {
namespace {

using testing::HasSubstr;

/// Call 0 prepares a weight. 1 and 2 write the pieces of a concatenation, which 3 reads. 4 reads what 3
/// wrote, and 5 reads both.
Workload model() {
  Builder graph;
  const Json x = graph.input("x", {2, 8, 4, 4});
  const Json joined =
      graph.node("concatenate", {{"a", graph.convolution(x, 8, 4, 1)}, {"b", graph.convolution(x, 8, 4, 3)}},
                 {{"axis", 1}, {"order", {"a", "b"}}});
  const Json first = graph.node("conv2d", {{"x", joined}, {"w", graph.relu(graph.weight({8, 8, 1, 1}))}});
  const Json third = graph.convolution(graph.convolution(first, 8, 8, 3), 8, 8, 1);
  return graph.finish({{"y", graph.map("a + b", {{"a", first}, {"b", third}})}});
}

/// Gives the launches the calls' buffers, so that the two still agree.
void relaunch(Plan& plan) {
  plan.launches.clear();
  for (const Call& call : plan.calls) {
    Launch& launch = plan.launches.emplace_back(plan.regions[call.region].launches.front());
    for (Argument& argument : launch.args)
      argument = BufferRef{call.buffers.at(std::get<BufferRef>(argument).name).buffer};
    launch.once = call.once;
  }
}

Plan right_plan() { return pretend_plan(model(), compiler::test::hopper(), {"offsets", "prepare"}); }

std::string flaw_after(const std::function<void(Plan&)>& spoil) {
  Plan plan = right_plan();
  spoil(plan);
  relaunch(plan);
  return find_flaw(plan).value_or("none");
}

std::string& written_by(Plan& plan, size_t call) { return plan.calls.at(call).buffers.at("out0").buffer; }

Buffer& buffer_of(Plan& plan, const std::string& name) {
  return *std::ranges::find(plan.buffers, name, [](const Buffer& buffer) { return buffer.tensor.name; });
}

TEST(Verifier, PassesWhatWasStitched) {
  EXPECT_EQ(flaw_after([](Plan& plan) { ASSERT_EQ(plan.calls.size(), 6); }), "none");
}

TEST(Verifier, FindsAReadBeforeItsWrite) {
  EXPECT_THAT(flaw_after([](Plan& plan) { std::swap(plan.calls[3], plan.calls[4]); }),
              HasSubstr("before it is written"));
  EXPECT_THAT(flaw_after([](Plan& plan) { std::swap(plan.calls[2], plan.calls[3]); }),
              HasSubstr("otherwise than it was written"));
}

TEST(Verifier, FindsAScatterInPlaceThatComesTooLateOrTwice) {
  Builder graph;
  const Json updated =
      graph.node("scatter", {{"x", graph.input("cache", {64, 8})},
                             {"index", graph.input("at", {{"shape", {2, 8}}, {"dtype", "int64"}})},
                             {"src", graph.input("keys", {2, 8})}});
  const Plan right = pretend_plan(graph.finish({{"cache", updated}, {"y", graph.mean(updated, {0})}}),
                                  compiler::test::hopper());
  const auto flaw_with = [&](std::initializer_list<size_t> calls) {
    Plan plan = right;
    plan.calls.clear();
    for (const size_t call : calls) plan.calls.push_back(right.calls.at(call));
    relaunch(plan);
    return find_flaw(plan).value_or("none");
  };
  EXPECT_EQ(flaw_with({0, 1}), "none");
  EXPECT_THAT(flaw_with({0, 0, 1}), HasSubstr("after it has been overwritten"));
  EXPECT_THAT(flaw_with({1, 0}), HasSubstr("before it is written"));
}

TEST(Verifier, FindsLiveValuesInTheSameBytes) {
  EXPECT_THAT(flaw_after([](Plan& plan) { written_by(plan, 4) = written_by(plan, 3); }),
              HasSubstr("in the same bytes"));
  EXPECT_THAT(flaw_after([](Plan& plan) { written_by(plan, 2) = written_by(plan, 1); }),
              HasSubstr("otherwise than it was written"));
  EXPECT_THAT(flaw_after([](Plan& plan) {
                Call intruder = plan.calls[1];
                intruder.buffers["out0"] = {written_by(plan, 3), 1000};
                plan.calls.insert(plan.calls.begin() + 5, intruder);
              }),
              HasSubstr("after it has been overwritten"));
}

TEST(Verifier, FindsABufferThatIsTooSmallOrMisaligned) {
  EXPECT_THAT(flaw_after([](Plan& plan) { --buffer_of(plan, written_by(plan, 3)).tensor.shape[0]; }),
              HasSubstr("more bytes"));
  EXPECT_THAT(flaw_after([](Plan& plan) { buffer_of(plan, written_by(plan, 1)).offset += 4; }),
              HasSubstr("more alignment"));
}

TEST(Verifier, FindsAWrittenInputAndAnUnwrittenOutput) {
  EXPECT_THAT(flaw_after([](Plan& plan) { written_by(plan, 4) = "x"; }), HasSubstr("writes the input"));
  EXPECT_THAT(flaw_after([](Plan& plan) {
                plan.buffers.push_back({{"spare", DType::uint8, {1024}}, Role::scratch});
                written_by(plan, 5) = "spare";
              }),
              HasSubstr("never written"));
}

TEST(Verifier, FindsWhatRunsOnceButMustNot) {
  EXPECT_THAT(flaw_after([](Plan& plan) { plan.calls[1].once = true; }), HasSubstr("not constant"));
  EXPECT_THAT(flaw_after([](Plan& plan) { buffer_of(plan, written_by(plan, 0)).role = Role::scratch; }),
              HasSubstr("not kept"));
}

TEST(Verifier, FindsLaunchesThatAreNotTheRegions) {
  Plan plan = right_plan();
  ++plan.launches[2].grid[0];
  EXPECT_THAT(find_flaw(plan).value_or("none"), HasSubstr("not those of the regions"));
}

TEST(Stitching, CanBeUndone) {
  const Partition parts = partition(model(), compiler::test::hopper(), {});
  const std::vector<Artifact> regions = pretend_plans(parts, /*scratch=*/true);
  const std::vector<Artifact> again = regions_of(stitch(parts, regions));
  ASSERT_EQ(again.size(), regions.size());
  for (size_t i = 0; i < regions.size(); ++i) {
    EXPECT_EQ(again[i].plan.id(), regions[i].plan.id());
    EXPECT_EQ(again[i].source_digests, regions[i].source_digests);
    EXPECT_EQ(again[i].binaries, regions[i].binaries);
  }
}

}  // namespace
}  // namespace kernmill::compiler::graph::test
