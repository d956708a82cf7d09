// Graphs that are stitched from several regions.

#include "daemon/sharing/bundles.hpp"
#include "daemon/tuning/budget.hpp"
#include "tests/daemon/graphs.hpp"
#include "tests/daemon/machine.hpp"

namespace kernmill::daemon {
namespace {

using testing::AllOf;
using testing::IsEmpty;
using testing::MatchesRegex;
using testing::SizeIs;
using enum TuneMode;

const Constraints kEveryFeature{.features = {"tensor_map", "offsets", "prepare"}};

struct GraphMachine : Machine {
  GraphMachine() { serve_regions(compile_service); }

  CompileRequest request_for(const Workload& graph, TuneMode tune,
                             const Constraints& constraints = {}) const {
    return {.target = make_target(graph, compile_service.inventory.devices[0], constraints), .tune = tune};
  }
  Answer ask_for(const Workload& graph, TuneMode tune, const Constraints& constraints = {}) {
    return send(request_for(graph, tune, constraints)).get();
  }
  Catalog& catalog() { return daemon->catalog(); }
  int64_t entries() { return catalog().store().totals().entries; }
};

class Graphs : public testing::Test, protected GraphMachine {
 protected:
  /// Four calls of three distinct regions.
  const Workload model = layers({8, 16, 16, 16, 24});
  const Workload sharing_two = layers({8, 16, 16, 32});
};

TEST_F(Graphs, RequestsShareOneMissThatCompilesEachDistinctRegionOnce) {
  compile_service.hold_misses = true;
  std::vector<std::future<Answer>> answers(8);
  for (auto& answer : answers) answer = send(request_for(model, off));
  ASSERT_TRUE(eventually([&] { return compile_service.held == 3; })) << "they must all start at once";
  ASSERT_THAT(daemon->resolver().graphs_in_progress(), SizeIs(1));
  EXPECT_EQ(daemon->resolver().graphs_in_progress()[0].regions, 3);
  compile_service.hold_misses = false;
  for (auto& future : answers) {
    const Answer answer = future.get();
    EXPECT_EQ(answer.origin, Origin::compiled);
    EXPECT_THAT(answer.cached->entry.plan.launches, SizeIs(4));
  }
  EXPECT_EQ(compile_service.first_answers, 3);
  EXPECT_EQ(daemon->resolver().misses(), 8);
  EXPECT_EQ(daemon->resolver().hits(), 0);
  EXPECT_THAT(daemon->resolver().graphs_in_progress(), IsEmpty());
  EXPECT_THAT(daemon->scheduler().jobs(), IsEmpty());
  restart();
  EXPECT_EQ(ask_for(model, off).origin, Origin::cache);
}

TEST_F(Graphs, ShareTheirRegionsAndAdaptToANewBatch) {
  ask_for(model, off);
  EXPECT_EQ(ask_for(layers({8, 16, 16}), off).origin, Origin::adapted);
  EXPECT_EQ(compile_service.first_answers, 3);
  const int64_t compiles = compile_service.compiles();
  EXPECT_EQ(ask_for(layers({8, 16, 16, 16, 24}, 7), off).origin, Origin::adapted);
  EXPECT_EQ(compile_service.compiles(), compiles);
}

TEST_F(Graphs, ManyAtOnceNeedOneThreadAndOneMissEach) {
  constexpr int kGraphs = 32;
  options.resolver = {.miss_threads = 1, .max_misses = kGraphs, .regions_at_once = 2};
  restart();
  compile_service.hold_misses = true;
  std::vector<std::future<Answer>> answers;
  answers.reserve(kGraphs);
  for (int i = 0; i < kGraphs; ++i) answers.push_back(send(request_for(layers({8, 9 + i, 50, 8}), off)));
  EXPECT_EQ(refusal(send(request_for(model, off))), ErrorCode::unavailable);
  compile_service.hold_misses = false;
  for (auto& answer : answers) EXPECT_THAT(answer.get().cached->entry.plan.regions, SizeIs(3));
}

TEST_F(Graphs, TheirRegionsAreCancelledWithTheLastRequest) {
  compile_service.hold_misses = true;
  const std::stop_source first;
  const std::stop_source second;
  auto one = send(request_for(model, off), first.get_token());
  auto other = send(request_for(model, off), second.get_token());
  ASSERT_TRUE(eventually([&] { return compile_service.held == 3; }));
  first.request_stop();
  EXPECT_EQ(refusal(std::move(one)), ErrorCode::unavailable);
  EXPECT_EQ(compile_service.held, 3);
  second.request_stop();
  EXPECT_EQ(refusal(std::move(other)), ErrorCode::unavailable);
  EXPECT_TRUE(eventually([&] { return compile_service.held == 0; }));
  compile_service.hold_misses = false;
  EXPECT_THAT(ask_for(model, off).cached->entry.plan.regions, SizeIs(3));
}

TEST_F(Graphs, AShutdownAnswersThem) {
  compile_service.hold_misses = true;
  auto answer = send(request_for(model, off));
  ASSERT_TRUE(eventually([&] { return compile_service.held == 3; }));
  daemon->stop();
  EXPECT_EQ(refusal(std::move(answer)), ErrorCode::unavailable);
}

TEST_F(Graphs, AFailureNamesItsRegionAndIsNotCached) {
  compile_service.failure = ErrorCode::no_working_config;
  compile_service.failures_to_come = 1;
  EXPECT_THAT([&] { ask_for(model, off); },
              testing::Throws<Error>(AllOf(
                  testing::Property(&Error::what, MatchesRegex("in the graph's region dense.*: as told")),
                  testing::Property(&Error::code, ErrorCode::no_working_config),
                  testing::Property(&Error::trials, SizeIs(3)))));
  EXPECT_NO_THROW(ask_for(model, off));
}

TEST_F(Graphs, AReaderGetsANewBatchAndNothingThatNeedsACompile) {
  const auto as_reader = [&](const Workload& graph) {
    CompileRequest asked = request_for(graph, background);
    asked.may_compile = false;
    return send(asked);
  };
  EXPECT_EQ(refusal(as_reader(model)), ErrorCode::not_cached);
  ask_for(model, off);
  const Answer answer = as_reader(layers({8, 16, 16, 16, 24}, 7)).get();
  EXPECT_EQ(answer.origin, Origin::adapted);
  EXPECT_TRUE(answer.cached->state.for_reader);
  EXPECT_THAT(daemon->scheduler().jobs(), IsEmpty());

  CompileRequest cached_only = request_for(layers({8, 16, 16}), off);
  cached_only.cached_only = true;
  EXPECT_EQ(refusal(send(cached_only)), ErrorCode::not_cached);
}

TEST_F(Graphs, AreOneJobThatTunesTheHeaviestRegionFirstAndStitchesOnce) {
  const Answer first = ask_for(model, off);
  const Answer tuned = ask_for(model, wait);
  const Entry& entry = tuned.cached->entry;
  EXPECT_TRUE(entry.plan.tuned);
  EXPECT_EQ(entry.plan.time_us, 4 * 5);
  EXPECT_EQ(entry.generation, first.cached->entry.generation + 1);
  ASSERT_THAT(daemon->scheduler().jobs(), SizeIs(1));
  EXPECT_TRUE(job(tuned.job).improved);
  for (const CachedPtr& region : catalog().regions_of(entry)) EXPECT_TRUE(region->entry.plan.tuned);
  ASSERT_THAT(compile_service.searches(), SizeIs(3));
  EXPECT_NEAR(compile_service.searches()[0].budget_s, kDefaultBudgetSeconds / 2, 0.01);

  // The trials of the region that is called twice, as the whole graph's times.
  const Trial trial = daemon->scheduler().trials(job(tuned.job)).at(1);
  EXPECT_TRUE(trial.config.contains("region"));
  EXPECT_EQ(trial.time_us, 2 * 10 + 2 * 5);
}

TEST_F(Graphs, TuneARegionWithTheInputsColdThatTheOthersPushOutOfTheCache) {
  compile_service.inventory.devices[0].limits.cache_bytes = 1 << 20;
  restart();
  ask_for(layers({8, 16, 24}), wait);
  ask_for(layers({512, 1024, 256}), wait);
  const auto searches = compile_service.searches();
  ASSERT_THAT(searches, SizeIs(4));
  EXPECT_THAT(searches[0].cold_inputs, IsEmpty());
  EXPECT_THAT(searches[2].cold_inputs, testing::Contains("in0"));
}

TEST_F(Graphs, AShortBudgetLeavesTheLightRegionsToLaterTunes) {
  CompileRequest asked = request_for(model, wait);
  asked.budget_s = 0.25;
  const Answer answer = send(asked).get();
  EXPECT_TRUE(answer.cached->entry.plan.tuned);
  EXPECT_EQ(answer.cached->entry.plan.time_us, 2 * 5 + 2 * 10);
  EXPECT_EQ(ask_for(model, background).job, "");

  const cache::Job again = daemon->scheduler().order({answer.cached->entry, asked.target.device, "", 60});
  ASSERT_TRUE(reaches(again.id, cache::JobState::done));
  EXPECT_EQ(ask_for(model, off).cached->entry.plan.time_us, 4 * 5);
}

TEST_F(Graphs, ACpuTimesItsRegionsAgainBeforeItSharesTheBudget) {
  compile_service.inventory.devices[0].is_cpu = true;
  restart();
  // The region that is called twice is timed first, and proves to be the lightest.
  compile_service.full_check = [&] {
    return compiler::Verdict{.time_us = compile_service.checks == 1 ? 2.5 : 10};
  };
  CompileRequest asked = request_for(model, wait);
  asked.budget_s = 1000;
  send(asked).get();
  EXPECT_NEAR(compile_service.searches().at(0).budget_s, 1000 * 10.0 / (10 + 10 + 2 * 2.5), 20);
}

TEST(GraphBudget, GoesInProportionToAsManyRegionsAsGetAWholeSearch) {
  EXPECT_DOUBLE_EQ(first_share(std::vector{3.0, 2.0, 1.0}, 60), 30);
  EXPECT_DOUBLE_EQ(first_share(std::vector{90.0, 5.0, 5.0}, 5), 5);
  EXPECT_DOUBLE_EQ(first_share(std::vector(28, 1.0), 5), 1.25);
  EXPECT_DOUBLE_EQ(first_share(std::vector{0.0, 0.0}, 5), kShortestSearchSeconds);
}

TEST_F(Graphs, TakeUpRegionsThatWereTunedForOthersUnlessPinned) {
  const Workload pinned = layers({8, 16, 16});
  const std::string pinned_id = catalog().set_pinned(ask_for(pinned, off).cached->entry.key, true)->plan_id;
  ask_for(sharing_two, off);
  ask_for(model, wait);
  EXPECT_TRUE(eventually([&] { return ask_for(sharing_two, off).cached->entry.plan.time_us == 5 + 5 + 10; }));
  EXPECT_FALSE(ask_for(sharing_two, off).cached->entry.plan.tuned);
  EXPECT_EQ(ask_for(pinned, off).cached->plan_id, pinned_id);
}

TEST_F(Graphs, ATuneMakesUpForRegionsThatHaveGone) {
  const std::vector<CachedPtr> regions = catalog().regions_of(ask_for(model, off).cached->entry);
  catalog().remove(regions.at(0)->entry.key);
  EXPECT_EQ(ask_for(model, wait).cached->entry.plan.time_us, 4 * 5);
  EXPECT_EQ(entries(), 4);
}

TEST_F(Graphs, ATuneReplacesAllOfAnOlderCompilersCodeWhateverItsBudget) {
  const Answer old = ask_for(model, wait);
  daemon.reset();
  compile_service.compiler = "r2";
  restart();
  CompileRequest asked = request_for(model, background);
  asked.budget_s = 0;
  const Answer served = send(asked).get();
  EXPECT_EQ(served.cached->plan_id, old.cached->plan_id);
  ASSERT_TRUE(reaches(served.job, cache::JobState::done));
  EXPECT_EQ(compile_service.first_answers, 2 * 3);
  const Answer renewed = ask_for(model, background);
  EXPECT_EQ(renewed.job, "");
  for (const CachedPtr& region : catalog().regions_of(renewed.cached->entry))
    EXPECT_EQ(region->entry.provenance.revision, "r2");
}

TEST_F(Graphs, OnlyTheyKeepTheirFeaturesInTheirKeys) {
  const DeviceInfo device = cache::hopper();
  EXPECT_NE(make_target(model, device, kEveryFeature).key, make_target(model, device, {}).key);
  for (const Workload& one_kernel : {cache::dense(4), Workload::parse(parse_json(R"({"op": "graph",
         "inputs": {"x": [4]}, "nodes": [{"op": "softmax", "inputs": {"x": "x"}}], "outputs": {"y": 0}})"))})
    EXPECT_EQ(make_target(one_kernel, device, kEveryFeature).key, make_target(one_kernel, device, {}).key);
}

TEST_F(Graphs, APlanForFewerFeaturesIsAHitAndABetterOneFollows) {
  const Answer warmed = ask_for(model, wait);
  EXPECT_EQ(ask_for(model, off, kEveryFeature).cached->plan_id, warmed.cached->plan_id);
  EXPECT_EQ(entries(), 4);

  CompileRequest poll = request_for(model, off, kEveryFeature);
  poll.cached_only = true;
  poll.better_than = warmed.cached->plan_id;
  auto better = send(poll);
  const Answer at_once = ask_for(model, background, kEveryFeature);
  EXPECT_EQ(at_once.origin, Origin::cache);
  EXPECT_EQ(at_once.cached->plan_id, warmed.cached->plan_id);
  const CachedPtr followed = better.get().cached;
  EXPECT_EQ(followed->entry.key, poll.target.key);
  EXPECT_TRUE(followed->entry.plan.tuned);
  EXPECT_EQ(daemon->resolver().misses(), 1);
}

TEST_F(Graphs, APlanWithNoDependentLaunchesServesThoseWhoCouldUseThem) {
  const Constraints dependent{.features = {"tensor_map", "dependent_launch"}};
  const Workload one_kernel = Workload::parse(parse_json(R"({"op": "graph",
      "inputs": {"x": [4]}, "nodes": [{"op": "softmax", "inputs": {"x": "x"}}], "outputs": {"y": 0}})"));
  for (const Workload& graph : {model, one_kernel}) {
    ASSERT_NE(request_for(graph, off, dependent).target.key, request_for(graph, off).target.key);
    const Answer plain = ask_for(graph, off);
    const Answer answer = ask_for(graph, off, dependent);
    EXPECT_EQ(answer.origin, Origin::cache);
    EXPECT_EQ(answer.cached->plan_id, plain.cached->plan_id);
  }
}

TEST_F(Graphs, WaitingTunesThePlanWithAllTheFeatures) {
  ask_for(model, off);
  const Answer answer = ask_for(model, wait, kEveryFeature);
  EXPECT_EQ(answer.cached->entry.constraints.features, kEveryFeature.features);
  EXPECT_TRUE(answer.cached->entry.plan.tuned);
}

TEST_F(Graphs, ADeletionTakesTheRegionsThatNoOtherGraphHas) {
  const std::string key = ask_for(model, off).cached->entry.key;
  const Answer other = ask_for(sharing_two, off);
  ASSERT_EQ(entries(), 6);
  ASSERT_TRUE(catalog().remove(key));
  EXPECT_EQ(entries(), 4);
  EXPECT_THAT(catalog().regions_of(other.cached->entry), SizeIs(3));
}

TEST_F(Graphs, GoWithARegionThatProvesWrong) {
  const Answer answer = ask_for(model, off);
  catalog().discard(catalog().regions_of(answer.cached->entry).at(0)->entry.key);
  EXPECT_FALSE(catalog().find(answer.cached->entry.key));
}

TEST_F(Graphs, KeepTheirRegionsFromEvictionUntilTheyGoThemselves) {
  options.max_store_bytes = 60'000;
  restart();
  const Answer kept = ask_for(model, off);
  catalog().set_pinned(kept.cached->entry.key, true);
  for (int batch = 1; batch <= 60; ++batch) ask(batch, off);
  ASSERT_FALSE(entry(1));
  EXPECT_THAT(catalog().regions_of(kept.cached->entry), SizeIs(3));

  const std::vector<std::string> regions = catalog().store().region_keys(kept.cached->entry.key);
  catalog().set_pinned(kept.cached->entry.key, false);
  for (int batch = 61; batch <= 120; ++batch) ask(batch, off);
  for (const std::string& key : regions) EXPECT_FALSE(catalog().find(key));
}

TEST_F(Graphs, CarryOverToANewDriverByTheirRegions) {
  const Answer old = ask_for(model, wait);
  compile_service.inventory.devices = {cache::hopper("590.0")};
  restart();
  const Answer answer = ask_for(model, wait);
  EXPECT_EQ(answer.origin, Origin::adapted);
  EXPECT_NE(answer.cached->entry.key, old.cached->entry.key);
  EXPECT_EQ(compile_service.checks, 3);
  EXPECT_EQ(compile_service.first_answers, 3);
  EXPECT_THAT(catalog().regions_of(answer.cached->entry), SizeIs(3));
}

TEST_F(Graphs, ABundleHasTheirRegionsAndAnImportChecksThoseAlone) {
  GraphMachine builder;
  const Answer built = builder.ask_for(model, wait);
  builder.ask_for(layers({5, 6, 7}), off);
  const std::vector<Wanted> wanted{{.workload_sha256 = sha256(model.text())}};
  EXPECT_EQ(import_bundle(*daemon, export_bundle(*builder.daemon, wanted)).taken, 4);
  EXPECT_EQ(ask_for(model, wait).cached->plan_id, built.cached->plan_id);
  EXPECT_EQ(compile_service.checks, 3);
  EXPECT_EQ(ask_for(layers({8, 16, 16, 16, 24}, 7), off).origin, Origin::adapted);
  EXPECT_EQ(compile_service.compiles(), 0);
}

class GraphsFromElsewhere : public Graphs {
 protected:
  /// Whether a teammate's plan is served, once it has been changed so.
  bool is_served(const std::function<void(Entry&, Binaries&)>& change) {
    GraphMachine builder;
    Entry entry = builder.ask_for(model, wait).cached->entry;
    Binaries binaries = builder.catalog().artifact(entry)->binaries;
    change(entry, binaries);
    EXPECT_TRUE(daemon->exchange().adopt(cache::Record(entry), binaries, {}));
    return ask_for(model, off).cached->plan_id == entry.plan.id();
  }
};

TEST_F(GraphsFromElsewhere, GiveTheirRegionsEntries) {
  EXPECT_TRUE(is_served([](Entry&, Binaries&) {}));
  EXPECT_TRUE(ask_for(layers({8, 16, 16}), off).cached->entry.plan.tuned);
  EXPECT_EQ(compile_service.first_answers, 0);
}

TEST_F(GraphsFromElsewhere, AreRefusedIfTheStitchingIsWrong) {
  EXPECT_FALSE(is_served([](Entry& entry, Binaries&) {
    std::swap(entry.plan.launches[0], entry.plan.launches[1]);
    std::swap(entry.plan.calls[0], entry.plan.calls[1]);
  }));
  EXPECT_EQ(compile_service.checks, 0);
}

TEST_F(GraphsFromElsewhere, AreRefusedWithoutTheirRegions) {
  EXPECT_FALSE(is_served([](Entry& entry, Binaries&) {
    entry.plan.regions.clear();
    entry.plan.calls.clear();
  }));
  EXPECT_EQ(compile_service.checks, 0);
}

TEST_F(GraphsFromElsewhere, AreRefusedIfARegionIsWrong) {
  EXPECT_FALSE(is_served([](Entry& entry, Binaries& binaries) {
    Plan& plan = entry.plan;
    plan.launches.back().binary = plan.regions.at(plan.calls.back().region).launches[0].binary =
        sha256("wrong");
    binaries.emplace(sha256("wrong"), std::make_shared<const std::string>("wrong"));
  }));
  EXPECT_GT(compile_service.checks, 0);
}

TEST_F(Graphs, AreLabelledByTheirInputsAndTheirRegionsByWhatTheyFuse) {
  EXPECT_THAT(label_of(model), MatchesRegex(R"(graph float32 x\[4, 8\] \(8 nodes\) #.{8})"));
  const Entry region = catalog().regions_of(ask_for(model, off).cached->entry).at(0)->entry;
  EXPECT_THAT(label_of(workload_of(region)), testing::StartsWith("dense+elementwise float32 "));
}

}  // namespace
}  // namespace kernmill::daemon
