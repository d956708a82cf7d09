// Timed runs whose inputs are not in the cache.

#include "compiler/worker/validate/cold_runs.hpp"

#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "tests/support/devices.hpp"
#include "tests/support/portable.hpp"

namespace kernmill::worker {
namespace {

constexpr int64_t kCount = 4096;
constexpr int64_t kTensorBytes = 4 * kCount;
constexpr std::string_view kAccumulate = R"(
KERNEL void accumulate(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* out) {
  out[ITEM] += a[ITEM] + b[ITEM];
})";

class ColdRunsTest : public OnEachDevice {
 protected:
  compiler::Runnable accumulation() {
    const Workload workload =
        workload_from(R"({"op": "elementwise", "inputs": {"a": [4096], "b": [4096]}, "expr": "a + b"})");
    const Source source = portable_source("accumulate", kAccumulate);
    compiler::Runnable runnable = build_runnable(bench(), workload, {.steps = {{source}}});
    runnable.plan.buffers = {{workload.inputs()[0], Role::input},
                             {workload.inputs()[1], Role::input},
                             {workload.outputs()[0], Role::output}};
    Launch& launch = runnable.plan.launches.front();
    launch.block = source.block;
    launch.grid[0] = kCount / source.block[0];
    launch.args = {BufferRef{"a"}, BufferRef{"b"}, BufferRef{"out"}};
    return runnable;
  }
};

KERNMILL_ON_EACH_DEVICE(ColdRunsTest);

size_t distinct(const std::vector<runtime::Bindings>& turns, const std::string& name) {
  std::set<runtime::MemoryHandle> handles;
  for (const runtime::Bindings& turn : turns) handles.insert(turn.at(name));
  return handles.size();
}

TEST_P(ColdRunsTest, TakeTurnsAmongAsManyCopiesOfTheColdInputsAsOverflowTheCache) {
  const compiler::Runnable runnable = accumulation();
  const std::unique_ptr<runtime::Device> opened = runtime::open_device(device().id);
  const runtime::LoadedPlan plan(*opened, runnable.plan, runnable.binaries);
  const runtime::PlanMemory buffers(*opened, runnable.plan);
  constexpr int kRepeats = 10;

  for (const auto& [cache_bytes, turns] : std::initializer_list<std::pair<int64_t, size_t>>{
           {kTensorBytes / 4, 1}, {2 * kTensorBytes, 4}, {100 * kTensorBytes, kRepeats + 1}}) {
    std::vector<float> values(kCount, 0);
    opened->write(buffers.bindings.at("out"), 0, std::as_bytes(std::span(values)));
    opened->write(buffers.bindings.at("a"), 0, std::as_bytes(std::span(values)));
    std::iota(values.begin(), values.end(), 0.0F);
    opened->write(buffers.bindings.at("b"), 0, std::as_bytes(std::span(values)));

    const runtime::Memory memory = opened->allocate(ColdRuns::memory_bytes(cache_bytes));
    const ColdRuns runs(*opened, plan, buffers.bindings, {"b"}, kRepeats, memory, cache_bytes);
    EXPECT_EQ(distinct(runs.turns(), "b"), turns);
    EXPECT_EQ(distinct(runs.turns(), "a"), 1);
    EXPECT_THAT(runs.stopwatch()(2), testing::SizeIs(2));

    // Each run has added the values of `b`, whichever copy it read. CUDA runs one more batch, untimed.
    const int batches = device().backend == Backend::cuda ? 3 : 2;
    for (float& value : values) value *= static_cast<float>((batches * kRepeats) + 2);
    std::vector<float> sums(kCount);
    opened->read(buffers.bindings.at("out"), 0, std::as_writable_bytes(std::span(sums)));
    EXPECT_EQ(sums, values);
  }
}

}  // namespace
}  // namespace kernmill::worker
