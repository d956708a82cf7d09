#include "tests/support/devices.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "core/digest.hpp"

namespace kernmill {
namespace {

namespace fs = std::filesystem;

const worker::Inventory& inventory() {
  static const worker::Inventory kInventory = test_pool().probe();
  return kInventory;
}

DeviceKind kind_of(const DeviceInfo& device) {
  if (device.backend == Backend::cuda) return DeviceKind::cuda;
  return device.is_cpu ? DeviceKind::opencl_cpu : DeviceKind::opencl_gpu;
}

}  // namespace

worker::WorkerPool::Options test_pool_options() {
  const char* named = std::getenv("KERNMILL_TEST_WORKER");
  const fs::path beside = fs::read_symlink("/proc/self/exe").parent_path() / "kernmill_test_worker";
  // Tests share the folder, so that the validator's own kernels are built once.
  return {.program = named != nullptr ? named : beside,
          .folder = fs::temp_directory_path() / ("kernmill-tests-" + std::to_string(getuid())),
          .confinement = worker::Confinement::optional};
}

worker::WorkerPool& test_pool() {
  static worker::WorkerPool pool(test_pool_options());
  return pool;
}

void PrintTo(DeviceKind kind, std::ostream* out) {
  *out << (kind == DeviceKind::cuda ? "cuda" : kind == DeviceKind::opencl_cpu ? "opencl_cpu" : "opencl_gpu");
}

const DeviceInfo* find_test_device(DeviceKind kind) {
  const auto found = std::ranges::find(inventory().devices, kind, kind_of);
  return found != inventory().devices.end() ? &*found : nullptr;
}

Workload workload_from(std::string_view json) { return Workload::parse(parse_json(json)); }

compiler::Runnable build_runnable(compiler::Bench& bench, const Workload& workload,
                                  const compiler::Candidate& candidate) {
  const DeviceInfo& device = bench.device();
  compiler::Runnable runnable{.plan = {.workload = workload.text(),
                                       .device = {device.backend, device.name, device.fingerprint()},
                                       .config = candidate.config,
                                       .required = candidate.required,
                                       .buffers = candidate.buffers}};
  for (const compiler::Step& step : candidate.steps) {
    const compiler::Build build = bench.build(step.source, {});
    if (build.status != TrialStatus::ok) throw std::runtime_error(build.log);
    Launch& launch = runnable.plan.launches.emplace_back(step.launch);
    launch.binary = sha256(*build.binary);
    launch.kernel = build.kernel;
    runnable.binaries[launch.binary] = build.binary;
  }
  return runnable;
}

void OnEachDevice::SetUp() {
  const DeviceInfo* device = find_test_device(GetParam());
  if (device == nullptr) {
    ASSERT_FALSE(inventory().devices.empty()) << testing::PrintToString(inventory().notes);
    GTEST_SKIP() << "this machine has no such device";
  }
  bench_ = test_pool().bench(*device, worker::Urgency::foreground);
}

}  // namespace kernmill
