// Devices that a test machine may not have, through the stand-ins of drivers/.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include <gmock/gmock.h>

#include "compiler/worker/descriptor.hpp"
#include "core/error.hpp"
#include "runtime/device.hpp"
#include "runtime/nvml.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::runtime {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Optional;
using testing::Property;

/// Sets variables for the processes that a test starts, since this one may have loaded real drivers.
class FakeDrivers : public testing::Test {
 protected:
  FakeDrivers() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const char* path = secure_getenv("LD_LIBRARY_PATH");
    set("LD_LIBRARY_PATH", std::string(KERNMILL_FAKE_DRIVERS) + ":" + (path != nullptr ? path : ""));
  }

  ~FakeDrivers() override {
    for (const auto& [name, value] : before_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void set(const std::string& name, const std::string& value) {
    const char* old = secure_getenv(name.c_str());
    before_.try_emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
  }

  /// Makes assertions in a new process.
  static void afresh(const std::function<void()>& assertions) {
    const auto report = [&] {
      assertions();
      const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
      for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
      _exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(report(), testing::ExitedWithCode(0), "");
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

TEST_F(FakeDrivers, AnIntegratedGpuMayUseThePageCache) {
  afresh([] {
    setenv("NVIDIA_FAKE_LOCK", "/proc/self/stat", 1);  // A file that no other process locks.
    EXPECT_THAT(open_device("cuda:0")->free_bytes(), Optional(testing::Gt(1 << 20)));
  });
}

TEST_F(FakeDrivers, NvmlCountsGraphicsProgramsAndTellsOpenClTheComputeMode) {
  afresh([] {
    EXPECT_THAT(gpu_activity("GPU-0"), Optional(Field(&GpuActivity::processes, 3)));
    EXPECT_TRUE(is_exclusive({.backend = Backend::opencl, .uuid = "GPU-0", .compute_capability = 90}));
    EXPECT_FALSE(is_exclusive({.backend = Backend::opencl, .uuid = "GPU-0"}));
  });
}

TEST_F(FakeDrivers, AnExclusiveGpuIsHeldOnlyDuringATrial) {
  const fs::path folder = fs::temp_directory_path() / ("kernmill-exclusive-" + std::to_string(getpid()));
  fs::create_directories(folder);
  set("NVIDIA_FAKE_LOCK", folder);
  {
    worker::WorkerPool pool({.program = test_pool_options().program, .folder = folder});
    const DeviceInfo gpu = pool.probe().devices.at(0);
    ASSERT_EQ(gpu.name, "Fake GPU");
    const auto bench = pool.bench(gpu, worker::Urgency::foreground);
    const Workload workload = workload_from(R"({"op": "softmax", "inputs": {"x": [4]}})");
    const compiler::Runnable nothing;
    const auto trial = [&] { return bench->trial({workload, nothing}, {}).status; };
    EXPECT_EQ(trial(), TrialStatus::rejected);

    worker::Descriptor application;
    application.reset(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    EXPECT_EQ(flock(application.get(), LOCK_EX | LOCK_NB), 0);
    EXPECT_THAT(trial,
                testing::Throws<Error>(AllOf(Property(&Error::code, ErrorCode::device_busy),
                                             Property(&Error::what, HasSubstr("exclusive compute mode")))));
    application.reset();
    EXPECT_EQ(trial(), TrialStatus::rejected);
  }
  fs::remove_all(folder);
}

TEST_F(FakeDrivers, AUsersOpenClBinaryKeepsItsSignatureWhereTheDriverDoesNot) {
  set("OPENCL_LAYERS", KERNMILL_FAKE_DRIVERS "/libforgetful_opencl.so");
  afresh([] {
    const std::vector<DeviceInfo> devices = list_devices(Backend::opencl);
    const auto cpu = std::ranges::find(devices, true, &DeviceInfo::is_cpu);
    ASSERT_NE(cpu, devices.end());
    const std::unique_ptr<Device> device = open_device(cpu->id);
    const auto types = [&](bool from_user) {
      const Compiled compiled = device->compile(
          {.kernel = "f", .text = "__kernel void f(__global float4* x, uint n) {}", .from_user = from_user});
      return device->load(compiled.binary.value(), compiled.kernel)->traits().parameters.value();
    };
    EXPECT_THAT(types(false), testing::Each(Field(&Parameter::type, "")));
    EXPECT_THAT(types(true),
                ElementsAre(Field(&Parameter::type, "float4*"), Field(&Parameter::type, "uint")));
  });
}

}  // namespace
}  // namespace kernmill::runtime
