// Random workloads in random configurations, built and checked on each real device.
// KERNMILL_CASES sets how many workloads each test draws, and KERNMILL_SEED the first seed.

#include <atomic>
#include <thread>

#include "tests/families/patient_trial.hpp"
#include "tests/families/samples.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {
namespace {

class RandomCases : public OnEachDevice {
 protected:
  void expect_all_right(Workload (RandomWorkloads::*draw)(), int cpu_cases) {
    const int first = setting("KERNMILL_SEED", 1);
    const int end = first + setting("KERNMILL_CASES", device().is_cpu ? cpu_cases : 5 * cpu_cases);
    std::atomic<int> next = first;
    std::vector<std::jthread> threads;
    threads.reserve(static_cast<size_t>(bench().parallel_builds()));
    for (int thread = 0; thread < bench().parallel_builds(); ++thread) {
      threads.emplace_back([&] {
        for (int seed = next++; seed < end; seed = next++) expect_right(seed, draw);
      });
    }
  }

 private:
  void expect_right(int seed, Workload (RandomWorkloads::*draw)()) {
    RandomWorkloads random(static_cast<uint64_t>(seed));
    const Workload workload = (random.*draw)();
    // Every other case gives a CPU the kernels that are meant for GPUs, which it can run as well.
    DeviceInfo target = device();
    if (target.is_cpu && seed % 2 == 0) {
      target.is_cpu = false;
      target.limits.max_block_threads = std::min<int64_t>(target.limits.max_block_threads, 256);
    }
    for (const Candidate& candidate : sample_families(*space_for(workload, target, {}), random)) {
      const std::string where =
          "seed " + std::to_string(seed) + ": " + workload.text() + "\n" + to_string(candidate.config) + "\n";
      try {
        const Verdict verdict = patient_trial(bench(), workload, candidate);
        EXPECT_EQ(to_string(verdict.status), "ok") << where << verdict.message;
      } catch (const std::exception& error) {
        ADD_FAILURE() << where << error.what();
      }
    }
  }
};
KERNMILL_ON_EACH_DEVICE(RandomCases);

TEST_P(RandomCases, Convolutions) { expect_all_right(&RandomWorkloads::convolution, 16); }
TEST_P(RandomCases, Products) { expect_all_right(&RandomWorkloads::product, 8); }
TEST_P(RandomCases, Maps) { expect_all_right(&RandomWorkloads::map, 8); }
TEST_P(RandomCases, Reductions) { expect_all_right(&RandomWorkloads::reduction, 8); }
TEST_P(RandomCases, Normalizations) { expect_all_right(&RandomWorkloads::normalization, 8); }
TEST_P(RandomCases, Poolings) { expect_all_right(&RandomWorkloads::pooling, 6); }
TEST_P(RandomCases, FusedGraphs) { expect_all_right(&RandomWorkloads::fused, 10); }
TEST_P(RandomCases, Pieces) { expect_all_right(&RandomWorkloads::pieces, 4); }
TEST_P(RandomCases, ReshapedRows) { expect_all_right(&RandomWorkloads::reshaped_rows, 4); }
TEST_P(RandomCases, Indexing) { expect_all_right(&RandomWorkloads::indexing, 10); }
TEST_P(RandomCases, OtherDimensions) { expect_all_right(&RandomWorkloads::other_dimensions, 4); }
TEST_P(RandomCases, Views) { expect_all_right(&RandomWorkloads::view, 10); }
TEST_P(RandomCases, Ranges) { expect_all_right(&RandomWorkloads::ranged, 6); }

}  // namespace
}  // namespace kernmill::compiler::test
