#pragma once

// Real devices and real workers for tests. Link kernmill_test_support.

#include <memory>
#include <ostream>
#include <string_view>

#include <gtest/gtest.h>

#include "compiler/space.hpp"
#include "compiler/worker/worker_pool.hpp"

namespace kernmill {

/// The worker is $KERNMILL_TEST_WORKER, or kernmill_test_worker beside the test program.
worker::WorkerPool::Options test_pool_options();
/// One pool for the whole test program.
worker::WorkerPool& test_pool();

enum class DeviceKind { opencl_cpu, cuda, opencl_gpu };

void PrintTo(DeviceKind kind, std::ostream* out);

/// The first device of that kind, or null.
const DeviceInfo* find_test_device(DeviceKind kind);

Workload workload_from(std::string_view json);

/// Builds each step and makes a plan of them. Throws std::runtime_error with the log if one does not compile.
compiler::Runnable build_runnable(compiler::Bench& bench, const Workload& workload,
                                  const compiler::Candidate& candidate);

/// Runs a test on each kind of device. A missing kind skips it; no device at all fails it.
///
///   class Sums : public OnEachDevice {};
///   KERNMILL_ON_EACH_DEVICE(Sums);
///   TEST_P(Sums, AreRight) { ... }
class OnEachDevice : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override;

  compiler::Bench& bench() const { return *bench_; }
  const DeviceInfo& device() const { return bench_->device(); }

 private:
  std::unique_ptr<compiler::Bench> bench_;
};

#define KERNMILL_ON_EACH_DEVICE(suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(                                                                         \
      On, suite, testing::Values(DeviceKind::opencl_cpu, DeviceKind::cuda, DeviceKind::opencl_gpu), \
      testing::PrintToStringParamName())

}  // namespace kernmill
