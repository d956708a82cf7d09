// Devices whose compiled kernels allow fewer threads in a block than the device itself says.

#include "tests/families/pretend_devices.hpp"
#include "tests/tune/fakes.hpp"

namespace kernmill::compiler {
namespace {

/// Rejects every launch of more than `limit` threads, as a worker does.
class LimitedBench final : public Bench {
 public:
  explicit LimitedBench(int64_t limit) : limit_(limit) { fake_.info = test::opencl_device(false, 1024, 32); }

  int rejections = 0;

  const DeviceInfo& device() const override { return fake_.info; }
  int parallel_builds() const override { return 1; }
  Build build(const Source& source, std::stop_token stop) override { return fake_.build(source, stop); }

  Verdict trial(const TrialRequest& request, std::stop_token stop) override {
    const auto fits = [this](const Launch& launch) { return launch.block[0] <= limit_; };
    if (std::ranges::all_of(request.candidate.plan.launches, fits)) return fake_.trial(request, stop);
    ++rejections;
    return {.status = TrialStatus::rejected, .message = "too many threads", .kernel_threads = limit_};
  }

  PairedTimes paired_benchmark(const Workload& workload, const Runnable& incumbent, const Runnable& candidate,
                               std::stop_token stop) override {
    return fake_.paired_benchmark(workload, incumbent, candidate, stop);
  }

 private:
  FakeBench fake_;
  int64_t limit_;
};

TEST(KernelLimits, CostEachOperatorOneRejection) {
  for (const char* members : {
           "'op': 'conv2d_grad', 'inputs': {'x': [8, 16, 30, 30], 'w': [32, 16, 3, 3]}",
           "'op': 'dense', 'inputs': {'x': [4, 100000], 'w': [8, 100000]}",
           "'op': 'elementwise', 'inputs': {'x': [100000]}, 'expr': 'x + 1'",
           "'op': 'reduce', 'inputs': {'x': [3000000]}",
           "'op': 'layer_norm', 'inputs': {'x': [64, 4096]}",
           "'op': 'pool2d', 'inputs': {'x': [8, 16, 30, 30]}, 'kernel': 2",
           "'op': 'transpose', 'inputs': {'x': [300, 500]}, 'perm': [1, 0]",
       }) {
    for (const int64_t limit : {1, 24, 32}) {
      LimitedBench bench(limit);
      const Workload workload = workload_of(members);
      const Plan plan = first_answer({.workload = workload, .bench = bench}, {}).artifact.plan;
      EXPECT_FALSE(plan.launches.empty()) << members;
      EXPECT_EQ(bench.rejections, 1) << members << " within " << limit;
    }
  }
}

TEST(KernelLimits, CarryOverToANewBatchAndToATune) {
  LimitedBench bench(32);
  const Workload workload = workload_of("'op': 'softmax', 'inputs': {'x': [64, 1000]}");
  const std::vector first{first_answer({.workload = workload, .bench = bench}, {}).artifact};
  bench.rejections = 0;

  const Workload larger = workload.with_batch(100);
  EXPECT_TRUE(first_answer({.workload = larger, .bench = bench}, first).adapted);
  int trials = 0;
  tune({.workload = workload, .bench = bench, .on_trial = [&](const Trial&) { ++trials; }}, first[0], {},
       std::chrono::minutes(10));
  EXPECT_GT(trials, 4);
  EXPECT_EQ(bench.rejections, 0);
}

TEST(KernelLimits, PutAUsersConfigurationsThatFitFirst) {
  LimitedBench bench(8);
  const Workload workload = workload_of(
      "'op': 'custom', 'kernel': 'fill', 'source': {'opencl': '__kernel void fill(__global float* out) {}'}, "
      "'knobs': {'T': [8, 64, 128, 256, 512]}, 'args': [{'name': 'out', 'role': 'output', 'shape': [512]}], "
      "'grid': ['512 / T'], 'block': ['T']");
  const auto space = space_for(workload, bench.device(), {});
  ASSERT_NE(knob(space->proposals().front(), "T"), 8);
  EXPECT_EQ(knob(space->proposals_within(8).front(), "T"), 8);
  EXPECT_EQ(space->proposals_within(8).size(), space->proposals().size());
}

TEST(KernelLimits, HoldForAUsersFillsAndReferenceKernelToo) {
  const std::string kernel =
      "'op': 'custom', 'kernel': 'add', 'source': {'opencl': '__kernel void add(__global float* out) {}'}, "
      "'knobs': {'T': [8, 64, 128, 256, 512]}, 'grid': ['512 / T'], 'block': ['T'], "
      "'args': [{'name': 'out', 'role': 'output', 'shape': [512], 'init': 0}]";
  LimitedBench bench(8);
  const Workload workload = workload_of(kernel + ", 'reference': {" + kernel + "}");
  const Plan plan = first_answer({.workload = workload, .bench = bench}, {}).artifact.plan;
  EXPECT_EQ(plan.launches.size(), 2);
  EXPECT_EQ(bench.rejections, 2);
}

using OutdatedCode = CompilerTest;

TEST_F(OutdatedCode, GivesWayInATuneEvenIfItIsFaster) {
  const Workload workload = workload_of("'op': 'softmax', 'inputs': {'x': [8, 64]}");
  const Artifact old = answer(workload).artifact;
  bench.time_us = [](const Config& config) { return static_cast<double>(knob(config, "tile")); };
  EXPECT_FALSE(tune(task_for(workload), old, {}, kAmple).improved);

  rules.batch_is_constant = true;
  for (const auto budget : {kAmple, std::chrono::seconds(0)}) {
    const Tuned tuned = tune(task_for(workload), old, {}, budget);
    EXPECT_TRUE(tuned.improved);
    EXPECT_NE(tuned.artifact.source_digests, old.source_digests);
  }
}

}  // namespace
}  // namespace kernmill::compiler
