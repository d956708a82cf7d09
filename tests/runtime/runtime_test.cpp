#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include <gmock/gmock.h>

#include "compiler/worker/validate/harness.hpp"
#include "core/digest.hpp"
#include "core/error.hpp"
#include "runtime/build_log.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/nvrtc.hpp"
#include "runtime/signature.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/portable.hpp"

namespace kernmill::runtime {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Optional;

auto throws(Fault fault, const std::string& words) {
  return testing::Throws<DeviceError>(AllOf(testing::Property(&DeviceError::fault, fault),
                                            testing::Property(&DeviceError::what, HasSubstr(words))));
}

auto of_type(const std::string& type) { return Field(&Parameter::type, type); }

Plan plan_of(const DeviceInfo& device, const Compiled& compiled, Launch launch) {
  launch.binary = sha256(compiled.binary.value());
  launch.kernel = compiled.kernel;
  return {.device = {device.backend, device.name, device.fingerprint()}, .launches = {launch}};
}

Binaries binaries_of(const Compiled& compiled) {
  return {{sha256(*compiled.binary), std::make_shared<const std::string>(*compiled.binary)}};
}

class Runtime : public OnEachDevice {};
KERNMILL_ON_EACH_DEVICE(Runtime);

TEST_P(Runtime, LaunchesAPlanOnTheCallersQueueAndBuffers) {
  const std::unique_ptr<Device> owner = open_device(device().id);
  EXPECT_EQ(owner->info().fingerprint(), device().fingerprint());
  EXPECT_GE(device().limits.max_block_threads, 32);
  EXPECT_GE(device().limits.memory_bytes, device().limits.max_buffer_bytes);
  EXPECT_GT(device().limits.unit_threads, 0);

  Source source = portable_source("scale", R"(#include "sub/factor.h"
      KERNEL void scale(GLOBAL float* x, char a, float b) { x[ITEM] = x[ITEM] * FACTOR + a + b + SHIFT; })");
  source.headers["sub/factor.h"] = "#define FACTOR 2\n";
  source.options = {"-DSHIFT=100"};
  const Compiled compiled = owner->compile(source);
  ASSERT_TRUE(compiled.binary) << compiled.log;
  Plan plan =
      plan_of(device(), compiled,
              {.grid = {2, 1, 1},
               .block = source.block,
               .args = {BufferRef{"x"}, Scalar{DType::int8, int64_t{3}}, Scalar{DType::float32, 0.5}}});
  plan.buffers = {{{"x", DType::float32, {64}}, Role::inout}};
  EXPECT_EQ(open_device_for(plan)->info().name, device().name);

  std::vector<float> x(64);
  std::iota(x.begin(), x.end(), 0.0F);
  const PlanMemory memory(*owner, plan);
  owner->write(memory.bindings.at("x"), 0, std::as_bytes(std::span(x)));
  const std::unique_ptr<Device> guest = attach_device(device().backend, owner->queue());
  const LoadedPlan loaded(*guest, plan, binaries_of(compiled));
  loaded.launch(memory.bindings);
  owner->read(memory.bindings.at("x"), 0, std::as_writable_bytes(std::span(x)));
  EXPECT_EQ(x.front(), 103.5);
  EXPECT_EQ(x.back(), 229.5);
  EXPECT_GT(time_plan(*guest, loaded, memory.bindings, 1000), 0);

  Plan ranged = plan;
  ranged.ranges["N"] = {1, 2};
  ranged.launches.insert(ranged.launches.begin(), plan.launches[0]);
  ranged.launches[0].grid[0] = 1;
  ranged.launches[0].formulas["/grid/0"] = IntegerExpression::parse("N - 1", "");
  ranged.launches[1].formulas["/grid/0"] = IntegerExpression::parse("N", "");
  const LoadedPlan any_size(*guest, ranged, binaries_of(compiled));
  EXPECT_THROW(any_size.launch(memory.bindings), Error);
  EXPECT_THROW(PlanMemory(*owner, ranged), Error);
  std::iota(x.begin(), x.end(), 0.0F);
  owner->write(memory.bindings.at("x"), 0, std::as_bytes(std::span(x)));
  any_size.at({{"N", 1}}).launch(memory.bindings);
  owner->read(memory.bindings.at("x"), 0, std::as_writable_bytes(std::span(x)));
  EXPECT_EQ(x.front(), 103.5);
  EXPECT_EQ(x.back(), 63);

  EXPECT_THAT([&] { loaded.launch({}); }, throws(Fault::kernel, "no memory for buffer 'x'"));
  EXPECT_THAT([&] { LoadedPlan(*guest, plan, {}); }, throws(Fault::kernel, "is missing"));
  EXPECT_THAT([&] { guest->load(*compiled.binary, "other"); }, throws(Fault::kernel, "no kernel 'other'"));
  EXPECT_THAT([&] { guest->allocate(int64_t{1} << 50); }, throws(Fault::memory, ""));
}

TEST_P(Runtime, AgreesWithTheHostOnEveryPattern) {
  const std::unique_ptr<Device> opened = open_device(device().id);
  worker::Harness harness(*opened, opened->compile(worker::harness_source(device())).binary.value());
  constexpr int64_t kCount = 20'011;
  const Memory memory = opened->allocate(8 * kCount);
  std::vector<int64_t> indices(kCount);
  std::iota(indices.begin(), indices.end(), 0);
  const worker::Pattern pattern{
      .choices = {1, 2, 3, 4}, .seed = 7, .keep = 1 << 30, .period = 100, .edge = 3, .rest = 9};
  for (const DType dtype : {DType::int8, DType::bfloat16, DType::float32, DType::float64}) {
    const worker::Fill fill{{memory.get(), 0, dtype, kCount}, &pattern};
    std::vector<uint64_t> expected(kCount);
    for (const int64_t i : indices) expected[i] = worker::bits_of(dtype, pattern.at(i));
    harness.fill(fill);
    EXPECT_EQ(harness.gather(fill.span, indices), expected);
    EXPECT_FALSE(harness.verify(std::array{fill}));
  }
}

TEST(Cuda, OptsInToLargeSharedMemoryAndEncodesTensorMaps) {
  const DeviceInfo* info = find_test_device(DeviceKind::cuda);
  if (info == nullptr || info->compute_capability < 90) GTEST_SKIP() << "this machine has no GPU with TMA";
  const std::unique_ptr<Device> device = open_device(info->id);
  const Compiled compiled = device->compile({.kernel = "peek", .text = R"(
      struct alignas(128) Map { unsigned long long words[16]; };
      __global__ void peek(const __grid_constant__ Map tiled, const __grid_constant__ Map im2col, char* x) {
        extern __shared__ volatile char tile[];
        tile[90000] = 1;
        x[0] = tile[90000] && tiled.words[0] == (size_t)x && im2col.words[0] == (size_t)x;
      })"});
  const TensorMap tiled{.buffer = "x",
                        .global_dim = {64, 4},
                        .global_strides = {64},
                        .box_dim = {64, 4},
                        .element_strides = {1, 1}};
  const TensorMap im2col{.buffer = "x",
                         .global_dim = {16, 8, 8, 1},
                         .global_strides = {16, 128, 1024},
                         .element_strides = {1, 1, 1, 1},
                         .lower_corner = {-1, -1},
                         .upper_corner = {-1, -1},
                         .channels_per_pixel = 16,
                         .pixels_per_column = 16};
  const Memory x = device->allocate(1024);
  const Plan plan =
      plan_of(*info, compiled, {.shared_bytes = 96 << 10, .args = {tiled, im2col, BufferRef{"x"}}});
  const LoadedPlan loaded(*device, plan, binaries_of(compiled));
  loaded.launch({{"x", x.get()}});
  std::array<std::byte, 1> found{};
  device->read(x.get(), 0, found);
  EXPECT_EQ(found[0], std::byte{1});
}

TEST(Devices, AreNamedByBackEndAndNumber) {
  for (const char* id : {"", "cuda", "opencl:", "opencl:-1", "opencl:0x", "metal:0"}) {
    EXPECT_THAT([&] { open_device(id); }, throws(Fault::environment, "is not a device id")) << id;
  }
}

class Nvrtc : public testing::Test {
 protected:
  static DeviceInfo gpu(int capability) {
    return {.backend = Backend::cuda,
            .compute_capability = capability,
            .limits = {.max_block = {1024, 1024, 64}}};
  }
};

TEST_F(Nvrtc, BuildsTheHarnessForEachArchitectureWithNoGpu) {
  for (const int capability : {75, 80, 90, 120}) {
    const Compiled compiled = compile_cuda(worker::harness_source(gpu(capability)), gpu(capability));
    EXPECT_THAT(compiled.binary, Optional(testing::StartsWith("\177ELF"))) << compiled.log;
    EXPECT_EQ(compiled.kernel, "paint");
    EXPECT_EQ(compiled.log, "");
  }
  EXPECT_THAT([] { nvrtc_version(gpu(20)); }, throws(Fault::environment, "cannot compile for sm_20"));
}

TEST_F(Nvrtc, GivesHopperItsOwnInstructions) {
  const Source source{.kernel = "f",
                      .text = R"(__global__ void f() { asm volatile("wgmma.fence.sync.aligned;"); })"};
  EXPECT_TRUE(compile_cuda(source, gpu(90)).binary);
  EXPECT_FALSE(compile_cuda(source, gpu(80)).binary);
}

TEST_F(Nvrtc, InstantiatesAUsersTemplateAndKeepsItsSignature) {
  Source source{.kernel = "stencil<__half, TILE>",
                .text = R"(#include <cuda_fp16.h>
                    #include "tile.h"
                    template <typename T, int N> __global__ void stencil(const T* __restrict__ in, T* out, unsigned n) {
                      out[n] = in[N];
                    }
                    extern "C" __global__ void plain(double) {})",
                .headers = {{"tile.h", "#define TILE 32"}},
                .from_user = true};
  const Compiled compiled = compile_cuda(source, gpu(80));
  ASSERT_TRUE(compiled.binary) << compiled.log;
  EXPECT_THAT(compiled.kernel, testing::StartsWith("_Z7stencil"));
  EXPECT_THAT(cubin_parameters(*compiled.binary),
              Optional(ElementsAre(of_type("__half const*"), of_type("__half*"), of_type("unsigned int"))));

  source.kernel = "plain";
  EXPECT_THAT(cubin_parameters(compile_cuda(source, gpu(80)).binary.value()),
              Optional(ElementsAre(of_type("double"))));
  source.kernel = "absent";
  EXPECT_THAT(compile_cuda(source, gpu(80)),
              AllOf(Field(&Compiled::binary, std::nullopt), Field(&Compiled::log, HasSubstr("absent"))));
}

TEST_F(Nvrtc, CompilesForTheDeviceWhateverArchitectureAUserNames) {
  const auto compiles = [](int capability, std::vector<std::string> options, const std::string& condition) {
    const std::string text = "#if !(" + condition + ")\n#error\n#endif\n__global__ void f() {}";
    const Compiled compiled =
        compile_cuda({.kernel = "f", .text = text, .options = std::move(options)}, gpu(capability));
    return compiled.binary && compiled.log.empty();
  };
  EXPECT_TRUE(compiles(86, {"-arch=sm_70"}, "__CUDA_ARCH__ == 860"));
  EXPECT_TRUE(compiles(86, {"-arch", "compute_86", "-DKEPT"}, "defined KEPT"));
  EXPECT_TRUE(compiles(120, {"--gpu-architecture=sm_120a"}, "defined __CUDA_ARCH_FEAT_SM120_ALL"));
  EXPECT_TRUE(compiles(120, {"-arch=sm_90a"}, "!defined __CUDA_ARCH_FEAT_SM120_ALL"));
}

TEST_F(Nvrtc, KeepsAUsersMacrosOutOfItsOwnHeader) {
  const Compiled compiled = compile_cuda(
      {.kernel = "f",
       .text = "static_assert(TWICE(ON) == 2);\n#ifndef OFF\n__global__ void f(T*) { assert(undeclared); "
               "}\n#endif",
       .options = {"-DT=unsigned int", "-DTWICE(x)=(2 * x)", "-DON", "-DOFF", "-UOFF", "-DNDEBUG"}},
      gpu(80));
  EXPECT_TRUE(compiled.binary) << compiled.log;
}

TEST_F(Nvrtc, NamesADriverThatIsTooOld) {
  DeviceInfo device = gpu(80);
  device.driver = "470.256.02, CUDA 11.4";
  EXPECT_THAT([&] { nvrtc_version(device); }, throws(Fault::environment, "CUDA 11.4) is too old"));
}

TEST_F(Nvrtc, NamesAKernelThatClashesWithABuiltInFunction) {
  for (const std::string linkage : {"", "extern \"C\" "}) {
    const Source source{
        .kernel = "norm", .text = linkage + "__global__ void norm(float*) {}", .from_user = true};
    EXPECT_THAT(compile_cuda(source, gpu(80)).log, HasSubstr("rename the kernel"));
  }
}

TEST_F(Nvrtc, TakesOnlyTheHeadersOfItsOwnMajorVersion) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("kernmill-headers-" + std::to_string(getpid()));
  for (const char* version : {"11080", "12010", "12040"}) {
    const fs::path folder = root / version / "include";
    fs::create_directories(folder);
    std::ofstream(folder / "cuda_fp16.h") << "\n";
    std::ofstream(folder / "cuda_runtime_api.h")
        << "/* CUDART_VERSION 1 */\n#define CUDART_VERSION  " << version;
  }
  EXPECT_EQ(find_cuda_headers({root / "*"}, 12, 4), root / "12040/include");
  EXPECT_EQ(find_cuda_headers({root / "*"}, 12, 9), root / "12010/include");
  EXPECT_EQ(find_cuda_headers({root / "*"}, 13, 0), "");
  fs::remove_all(root);
}

TEST(BuildLog, GetsTheLineNumbersThatADriverIgnored) {
  const std::string source = "#line 1 \"kernel.cl\"\n#define TILE 4\n#line 1\nfirst\nsecond\n";
  EXPECT_EQ(with_directed_lines("<kernel>:5:3: error\n<kernel>:2:9: note\n<kernel>: x\ntile.h:5:1", source),
            "kernel.cl:2:3: error\nkernel.cl:1:9: note\n<kernel>: x\ntile.h:5:1");
}

TEST(Signature, IsReadFromPtx) {
  const std::string ptx =
      ".entry add_more(\n)\n.entry add(\n\t.param .u64 .ptr .global .align 4 add_param_0,\n"
      "\t.param .f32 add_param_1,\n\t.param .u32 add_param_2\n)\n{";
  EXPECT_THAT(ptx_parameters(ptx, "add"),
              Optional(ElementsAre(of_type("void*"), of_type("float"), of_type("int"))));
  EXPECT_FALSE(ptx_parameters(ptx, "other"));
}

}  // namespace
}  // namespace kernmill::runtime
