// Each kernel file: built for several generations of GPU, run under Oclgrind, and run on real devices.

#include <fstream>
#include <sstream>

#include <gmock/gmock.h>
#include <unistd.h>

#include "compiler/families/cuda_template.hpp"
#include "runtime/nvrtc.hpp"
#include "tests/families/attention_cases.hpp"
#include "tests/families/column_sums_cases.hpp"
#include "tests/families/contraction_cases.hpp"
#include "tests/families/kernel_cases.hpp"
#include "tests/families/patient_trial.hpp"
#include "tests/families/persistent_cases.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/quantised_cases.hpp"
#include "tests/families/region_cases.hpp"
#include "tests/families/samples.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {
namespace {

namespace fs = std::filesystem;

Candidate lowered(const KernelCase& kernel, const DeviceInfo& device) {
  const Lowered result = space_for(workload_from(kernel.workload), device, {})->lower(kernel.config);
  if (const auto* refusal = std::get_if<Refusal>(&result))
    throw std::runtime_error(kernel.name + (": " + refusal->reason));
  return std::get<Candidate>(result);
}

std::vector<KernelCase> cases_for(const DeviceInfo& device) {
  std::vector<KernelCase> cases = portable_cases();
  std::ranges::move(region_cases(), std::back_inserter(cases));
  std::ranges::move(portable_contraction_cases(), std::back_inserter(cases));
  std::ranges::move(portable_quantised_cases(), std::back_inserter(cases));
  std::ranges::move(portable_column_sums_cases(), std::back_inserter(cases));
  const int capability = device.backend == Backend::cuda ? device.compute_capability : 0;
  if (capability >= 80) {
    std::ranges::move(mma_cases(), std::back_inserter(cases));
    std::ranges::move(narrow_cases(), std::back_inserter(cases));
    std::ranges::move(mma_attention_cases(), std::back_inserter(cases));
    std::ranges::move(mma_contraction_cases(), std::back_inserter(cases));
    std::ranges::move(mma_quantised_cases(), std::back_inserter(cases));
    std::ranges::move(mma_column_sums_cases(), std::back_inserter(cases));
  }
  if (capability == 90) {
    cases.push_back({"batch_norm_in_a_cluster", kBatchNormOfChannelsLast, columns_config(4)});
    std::ranges::move(hopper_cases(), std::back_inserter(cases));
    std::ranges::move(hopper_contraction_cases(), std::back_inserter(cases));
    std::ranges::move(hopper_quantised_cases(), std::back_inserter(cases));
    std::ranges::move(persistent_cases(), std::back_inserter(cases));
    std::ranges::move(hopper_column_sums_cases(), std::back_inserter(cases));
  }
  return cases;
}

void expect_right(Bench& bench, const KernelCase& kernel, const Candidate& candidate) {
  const Verdict verdict = patient_trial(bench, workload_from(kernel.workload), candidate);
  EXPECT_EQ(to_string(verdict.status), "ok") << kernel.name << ": " << verdict.message;
}

class Nvrtc : public testing::TestWithParam<DeviceInfo> {};
INSTANTIATE_TEST_SUITE_P(For, Nvrtc, testing::Values(turing(), ampere(), hopper(), blackwell()),
                         [](const auto& each) { return each.param.name; });

TEST_P(Nvrtc, BuildsEveryKernelIntoRegisters) {
  std::vector<KernelCase> cases = cases_for(GetParam());
  std::ranges::move(portable_attention_cases(), std::back_inserter(cases));
  for (const KernelCase& kernel : cases) {
    for (Step& step : lowered(kernel, GetParam()).steps) {
      step.source.options.emplace_back("--ptxas-options=-v");
      const runtime::Compiled compiled = runtime::compile_cuda(step.source, GetParam());
      ASSERT_TRUE(compiled.binary) << kernel.name << ": " << compiled.log;
      // The assembler says only in passing that it has serialised wgmma.
      EXPECT_THAT(compiled.log, testing::Not(testing::HasSubstr("Performance Loss"))) << kernel.name;
      EXPECT_THAT(compiled.log, testing::HasSubstr(" 0 bytes spill stores")) << kernel.name;
      EXPECT_THAT(compiled.log, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")))
          << kernel.name;
    }
  }
}

TEST(DependentLaunch, IsForEveryKernelOfThoseWhoAskAndForNoOther) {
  const Constraints asking{.features = {"tensor_map", "dependent_launch"}};
  for (const auto& [device, constraints, expected] :
       {std::tuple(hopper(), asking, true), std::tuple(hopper(), Constraints(), false),
        std::tuple(ampere(), asking, false)}) {
    for (const KernelCase& kernel : cases_for(device)) {
      const auto space = space_for(workload_from(kernel.workload), device, constraints);
      const auto candidate = std::get<Candidate>(space->lower(kernel.config));
      EXPECT_EQ(candidate.required.contains(kDependentLaunchFeature), expected) << kernel.name;
      for (const Step& step : candidate.steps) {
        EXPECT_EQ(step.launch.dependent, expected) << kernel.name;
        EXPECT_EQ(step.source.text.find("griddepcontrol.wait") != std::string::npos, expected) << kernel.name;
        // The wait is a part of ARGUMENTS, so each entry point must take them first, or just after its
        // set_up().
        const std::string entry = step.source.text.substr(step.source.text.rfind("\nKERNEL"));
        EXPECT_THAT(entry,
                    testing::ContainsRegex(
                        "^\nKERNEL[^{]*[{]\n(  SetUp<[^\n]*\n[^\n]*::run[(]|  const Args args = )ARGUMENTS"))
            << kernel.name;
      }
    }
  }
}

TEST(CudaTemplates, RefuseAWrongCountOfSharedMemory) {
  for (const KernelCase& kernel :
       {mma_cases().front(), hopper_cases().front(), narrow_cases().front(), narrow_cases().back()}) {
    Source source = lowered(kernel, hopper()).steps.front().source;
    const std::string_view count = "int shared_bytes = ";
    source.text.insert(source.text.rfind(count) + count.size(), "16 + ");
    const runtime::Compiled compiled = runtime::compile_cuda(source, hopper());
    EXPECT_FALSE(compiled.binary) << kernel.name;
    EXPECT_THAT(compiled.log, testing::HasSubstr("count of shared memory is wrong")) << kernel.name;
  }
}

TEST(CudaTemplates, TakeSeveralShapesAndTypesInOneKernel) {
  const Problem problem{.model = CostModel(hopper()), .label = "test"};
  KernelWriter writer(problem, 0);
  define_wgmma(writer, 32, DType::float16);
  define_wgmma(writer, 64, DType::bfloat16);
  for (const char* file : {"cuda/mma.cuh", "cuda/swizzled_layout.cuh", "cuda/pipeline.cuh"})
    writer.add_file(file);
  writer.define("OUT", writer.write({"out"}));
  writer.add(R"(
    template <class Product, class Stages>
    INLINE float first_result() {
      typename Product::Accumulators accumulators = {};
      Stages().consumer_wait();
      Product::begin_group();
      Product::multiply(accumulators, shared_address(shared), THREAD / 32);
      Product::commit_group();
      Product::template await_groups<0>(accumulators);
      return accumulators[0][0];
    }
    using Halves = SwizzledLayout<Float16, false, 0>;
    using Transposed = SwizzledLayout<BFloat16, true, 0>;
    using Floats = SwizzledLayout<Float32, false, 0>;
    KERNEL void pipeline_kernel(PARAMETERS) {
      const Args args = ARGUMENTS;
      OUT[THREAD] = first_result<Wgmma<64, 32, Halves, Halves, 4>, Pipeline<2, 16384>>() +
                    first_result<Wgmma<128, 64, Transposed, Transposed, 4>, Pipeline<3, 16416>>() +
                    first_result<Mma<64, 16, Floats, Floats, 4>, Pipeline<2, 16384>>();
    })");
  const runtime::Compiled compiled =
      runtime::compile_cuda(std::move(writer).finish("cuda/pipeline.cuh", 1, 128).source, hopper());
  EXPECT_TRUE(compiled.binary) << compiled.log;
}

class Kernels : public OnEachDevice {};
KERNMILL_ON_EACH_DEVICE(Kernels);

TEST_P(Kernels, AreRight) {
  DeviceInfo as_gpu = device();
  as_gpu.is_cpu = false;
  const std::vector<KernelCase> cases = cases_for(as_gpu);
  // Under a sanitizer, several processes share the cases.
  const auto step = static_cast<size_t>(setting("KERNMILL_SHARDS", 1));
  for (auto i = static_cast<size_t>(setting("KERNMILL_SHARD", 0)); i < cases.size(); i += step)
    expect_right(bench(), cases[i], lowered(cases[i], as_gpu));
}

/// Workers whose only OpenCL device is Oclgrind's simulator, which logs what it finds.
class Oclgrind : public testing::Test {
 protected:
  void SetUp() override {
    const fs::path driver = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
    if (!fs::exists(driver)) GTEST_SKIP() << "oclgrind is not installed";
    fs::create_directories(folder_);
    const fs::path script = folder_ / "worker";
    // Oclgrind truncates its log, so each worker gets its own.
    std::ofstream(script) << "#!/bin/sh\nexport OCL_ICD_VENDORS=" << driver
                          << " OCLGRIND_DATA_RACES=1 OCLGRIND_LOG=" << folder_ << "/log-$$\nexec "
                          << test_pool_options().program << " \"$@\"\n";
    fs::permissions(script, fs::perms::owner_all);
    pool_.emplace(worker::WorkerPool::Options{.program = script, .folder = folder_ / "workers"});
    const worker::Inventory inventory = pool_->probe();
    const auto found = std::ranges::find(inventory.devices, "Oclgrind Simulator", &DeviceInfo::name);
    ASSERT_NE(found, inventory.devices.end()) << testing::PrintToString(inventory.notes);
    bench_ = pool_->bench(*found, worker::Urgency::foreground);
  }

  void TearDown() override { fs::remove_all(folder_); }

  Bench& bench() { return *bench_; }

  /// Ends the workers.
  std::string findings() {
    bench_.reset();
    pool_.reset();
    std::ostringstream text;
    for (const auto& file : fs::directory_iterator(folder_)) {
      if (file.path().filename().string().starts_with("log-") && file.file_size() > 0)
        text << std::ifstream(file.path()).rdbuf();
    }
    return text.str();
  }

  void expect_clean_as_gpu(const std::vector<KernelCase>& cases) {
    DeviceInfo device = bench().device();
    device.is_cpu = false;
    for (const KernelCase& kernel : cases) expect_right(bench(), kernel, lowered(kernel, device));
    EXPECT_EQ(findings(), "");
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("kernmill-oclgrind-" + std::to_string(getpid()));
  std::optional<worker::WorkerPool> pool_;
  std::unique_ptr<Bench> bench_;
};

TEST_F(Oclgrind, FindsNoRaceAndNoBadAccess) {
  DeviceInfo device = bench().device();
  device.is_cpu = false;
  for (const KernelCase& kernel : portable_cases()) expect_right(bench(), kernel, lowered(kernel, device));

  device.is_cpu = true;
  const KernelCase panel{
      "cpu_gemm",
      R"({"op": "conv2d", "inputs": {"x": [1, 5, 4, 5], "w": [7, 5, 3, 3]}, "padding": 1})",
      {{"family", "cpu_gemm"},
       {"micro_rows", 4},
       {"micro_vectors", 2},
       {"row_strips", 1},
       {"column_strips", 2},
       {"tile_k", 32},
       {"split_k", 1}}};
  expect_right(bench(), panel, lowered(panel, device));
  EXPECT_EQ(findings(), "");
}

TEST_F(Oclgrind, FindsNoneInFusedRegionsOrBehindIndices) { expect_clean_as_gpu(region_cases()); }

TEST_F(Oclgrind, FindsNoneInContractionsOfViews) { expect_clean_as_gpu(portable_contraction_cases()); }

TEST_F(Oclgrind, FindsNoneWhateverTheOffsetsOfGroups) { expect_clean_as_gpu(portable_quantised_cases()); }

TEST_F(Oclgrind, FindsNoneInAttention) { expect_clean_as_gpu(portable_attention_cases()); }

TEST_F(Oclgrind, WouldFindAMissingBarrier) {
  DeviceInfo device = bench().device();
  device.is_cpu = false;
  const KernelCase kernel = portable_cases().back();
  Candidate candidate = lowered(kernel, device);
  std::string& text = candidate.steps.at(0).source.text;
  text.erase(text.rfind("BARRIER();"), std::string_view("BARRIER();").size());
  patient_trial(bench(), workload_from(kernel.workload), candidate);
  EXPECT_THAT(findings(), testing::HasSubstr("data race"));
}

}  // namespace
}  // namespace kernmill::compiler::test
