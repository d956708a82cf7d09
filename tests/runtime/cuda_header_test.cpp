// Our declarations of the CUDA driver API, against the toolkit's. Empty where there is no cuda.h, which
// `./dev test` does not accept.

#if __has_include(<cuda.h>)
#include <cuda.h>
#include <cudaTypedefs.h>
#endif

// The first toolkit that declares every function that we load.
#if defined(CUDA_VERSION) && CUDA_VERSION >= 12040

#include <cstddef>
#include <type_traits>

#include <gtest/gtest.h>

#include "runtime/cuda_constants.hpp"
#include "runtime/cuda_driver.hpp"
#include "runtime/library.hpp"

namespace kernmill::runtime::cuda {
namespace {

static_assert(CUDA_SUCCESS == 0);
static_assert(error::kInvalidValue == CUDA_ERROR_INVALID_VALUE);
static_assert(error::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(error::kCallRequiresNewerDriver == CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER);
static_assert(error::kDeviceUnavailable == CUDA_ERROR_DEVICE_UNAVAILABLE);
static_assert(error::kInvalidDevice == CUDA_ERROR_INVALID_DEVICE);
static_assert(error::kInvalidImage == CUDA_ERROR_INVALID_IMAGE);
static_assert(error::kInvalidPtx == CUDA_ERROR_INVALID_PTX);
static_assert(error::kInvalidSource == CUDA_ERROR_INVALID_SOURCE);
static_assert(error::kNotFound == CUDA_ERROR_NOT_FOUND);
static_assert(error::kIllegalAddress == CUDA_ERROR_ILLEGAL_ADDRESS);
static_assert(error::kLaunchOutOfResources == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
static_assert(error::kLaunchTimeout == CUDA_ERROR_LAUNCH_TIMEOUT);
static_assert(error::kAssert == CUDA_ERROR_ASSERT);
static_assert(error::kHardwareStackError == CUDA_ERROR_HARDWARE_STACK_ERROR);
static_assert(error::kIllegalInstruction == CUDA_ERROR_ILLEGAL_INSTRUCTION);
static_assert(error::kMisalignedAddress == CUDA_ERROR_MISALIGNED_ADDRESS);
static_assert(error::kInvalidAddressSpace == CUDA_ERROR_INVALID_ADDRESS_SPACE);
static_assert(error::kInvalidPc == CUDA_ERROR_INVALID_PC);
static_assert(error::kLaunchFailed == CUDA_ERROR_LAUNCH_FAILED);
static_assert(error::kCooperativeLaunchTooLarge == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
#if CUDA_VERSION >= 12080
static_assert(error::kTensorMemoryLeak == CUDA_ERROR_TENSOR_MEMORY_LEAK);
#endif
static_assert(error::kInvalidClusterSize == CUDA_ERROR_INVALID_CLUSTER_SIZE);

static_assert(device_attribute::kMaxBlockThreads == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
static_assert(device_attribute::kMaxBlockX == CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
static_assert(device_attribute::kMaxBlockX + 1 == CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y);
static_assert(device_attribute::kMaxBlockX + 2 == CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
static_assert(device_attribute::kMaxGridX == CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
static_assert(device_attribute::kMaxGridX + 1 == CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
static_assert(device_attribute::kMaxGridX + 2 == CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
static_assert(device_attribute::kWarpSize == CU_DEVICE_ATTRIBUTE_WARP_SIZE);
static_assert(device_attribute::kClockKhz == CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
static_assert(device_attribute::kUnits == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(device_attribute::kIntegrated == CU_DEVICE_ATTRIBUTE_INTEGRATED);
static_assert(device_attribute::kComputeMode == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
static_assert(device_attribute::kMemoryClockKhz == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
static_assert(device_attribute::kMemoryBusBits == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
static_assert(device_attribute::kCacheBytes == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(device_attribute::kUnitThreads == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
static_assert(device_attribute::kMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(device_attribute::kMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(device_attribute::kUnitSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
static_assert(device_attribute::kUnitRegisters == CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
static_assert(device_attribute::kMaxSharedBytesOptIn ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

static_assert(function_attribute::kMaxBlockThreads == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
static_assert(function_attribute::kStaticSharedBytes == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
static_assert(function_attribute::kRegisters == CU_FUNC_ATTRIBUTE_NUM_REGS);
static_assert(function_attribute::kMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);

static_assert(static_cast<int>(ComputeMode::shared) == CU_COMPUTEMODE_DEFAULT);
static_assert(static_cast<int>(ComputeMode::prohibited) == CU_COMPUTEMODE_PROHIBITED);
static_assert(static_cast<int>(ComputeMode::exclusive_process) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kThreadLocalCapture == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kUntimedEvent == CU_EVENT_DISABLE_TIMING);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(sizeof(KernelNodeParams) == sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
static_assert(offsetof(KernelNodeParams, grid) == offsetof(CUDA_KERNEL_NODE_PARAMS_v2, gridDimX));
static_assert(offsetof(KernelNodeParams, block) == offsetof(CUDA_KERNEL_NODE_PARAMS_v2, blockDimX));
static_assert(offsetof(KernelNodeParams, shared_bytes) ==
              offsetof(CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes));
static_assert(offsetof(KernelNodeParams, arguments) == offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
static_assert(kProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kProgrammaticPort == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(kProgrammaticEdge == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(sizeof(EdgeData) == sizeof(CUgraphEdgeData));
static_assert(offsetof(EdgeData, from_port) == offsetof(CUgraphEdgeData, from_port));
static_assert(offsetof(EdgeData, type) == offsetof(CUgraphEdgeData, type));
static_assert(kTensorMapBytes == sizeof(CUtensorMap));
static_assert(kTensorMapBytes % alignof(CUtensorMap) == 0);
static_assert(sizeof(CUuuid) == 16);
static_assert(std::is_same_v<Address, CUdeviceptr>);

/// How we spell a type of cuda.h: an enum is an int, a UUID is its bytes, and any other struct is opaque.
template <typename T>
struct Ours : std::conditional<std::is_class_v<T>, void, T> {};
template <typename T>
  requires(std::is_enum_v<T> && sizeof(T) == sizeof(int))
struct Ours<T> : std::type_identity<int> {};
template <>
struct Ours<CUuuid> : std::type_identity<unsigned char> {};
template <typename T>
struct Ours<T*> : std::add_pointer<typename Ours<T>::type> {};
template <typename T>
struct Ours<T* const> : Ours<T*> {};
template <typename... Parameters>
struct Ours<CUresult(Parameters...)> : std::type_identity<Call<typename Ours<Parameters>::type...>> {};

template <typename Function>
void expect_declared(const typename Ours<Function>::type& call, const char* symbol, size_t& count) {
  EXPECT_STREQ(call.name(), symbol);
  ++count;
}

// cuda.h maps a plain name to the current version of its function, and the symbol is quoted after that.
#define QUOTED(symbol) #symbol
#define EXPECT_DECLARED(member, symbol) expect_declared<decltype(::symbol)>(cu.member, QUOTED(symbol), count)

TEST(CudaHeader, DeclaresEveryFunctionThatWeLoadWithTheSameSignature) {
  // Any library will do, since nothing is called.
  const Driver cu{Library::open("libc.so.6", "")};
  size_t count = 0;
  EXPECT_DECLARED(init, cuInit);
  EXPECT_DECLARED(version, cuDriverGetVersion);
  EXPECT_DECLARED(error_name, cuGetErrorName);
  EXPECT_DECLARED(error_text, cuGetErrorString);
  EXPECT_DECLARED(device_count, cuDeviceGetCount);
  EXPECT_DECLARED(device, cuDeviceGet);
  EXPECT_DECLARED(device_name, cuDeviceGetName);
  EXPECT_DECLARED(device_uuid, cuDeviceGetUuid_v2);
  EXPECT_DECLARED(device_memory, cuDeviceTotalMem_v2);
  EXPECT_DECLARED(device_attribute, cuDeviceGetAttribute);
  EXPECT_DECLARED(retain_primary_context, cuDevicePrimaryCtxRetain);
  EXPECT_DECLARED(release_primary_context, cuDevicePrimaryCtxRelease_v2);
  EXPECT_DECLARED(push_context, cuCtxPushCurrent_v2);
  EXPECT_DECLARED(pop_context, cuCtxPopCurrent_v2);
  EXPECT_DECLARED(context_device, cuCtxGetDevice);
  EXPECT_DECLARED(create_stream, cuStreamCreate);
  EXPECT_DECLARED(destroy_stream, cuStreamDestroy_v2);
  EXPECT_DECLARED(synchronize, cuStreamSynchronize);
  EXPECT_DECLARED(stream_context, cuStreamGetCtx);
  EXPECT_DECLARED(memory_info, cuMemGetInfo_v2);
  EXPECT_DECLARED(allocate, cuMemAlloc_v2);
  EXPECT_DECLARED(deallocate, cuMemFree_v2);
  EXPECT_DECLARED(upload, cuMemcpyHtoDAsync_v2);
  EXPECT_DECLARED(download, cuMemcpyDtoHAsync_v2);
  EXPECT_DECLARED(copy, cuMemcpyDtoDAsync_v2);
  EXPECT_DECLARED(load_module, cuModuleLoadData);
  EXPECT_DECLARED(unload_module, cuModuleUnload);
  EXPECT_DECLARED(module_function, cuModuleGetFunction);
  EXPECT_DECLARED(function_attribute, cuFuncGetAttribute);
  EXPECT_DECLARED(set_function_attribute, cuFuncSetAttribute);
  EXPECT_DECLARED(parameter_info, cuFuncGetParamInfo);
  EXPECT_DECLARED(launch, cuLaunchKernel);
  EXPECT_DECLARED(launch_with_attributes, cuLaunchKernelEx);
  EXPECT_DECLARED(encode_tiled, cuTensorMapEncodeTiled);
  EXPECT_DECLARED(encode_im2col, cuTensorMapEncodeIm2col);
  EXPECT_DECLARED(create_event, cuEventCreate);
  EXPECT_DECLARED(destroy_event, cuEventDestroy_v2);
  EXPECT_DECLARED(record_event, cuEventRecord);
  EXPECT_DECLARED(wait_for_event, cuEventSynchronize);
  EXPECT_DECLARED(begin_capture, cuStreamBeginCapture_v2);
  EXPECT_DECLARED(end_capture, cuStreamEndCapture);
  EXPECT_DECLARED(stream_id, cuStreamGetId);
  EXPECT_DECLARED(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  EXPECT_DECLARED(create_graph, cuGraphCreate);
  EXPECT_DECLARED(add_kernel_node, cuGraphAddKernelNode);
  EXPECT_DECLARED(add_edges, cuGraphAddDependencies_v2);
  EXPECT_DECLARED(set_kernel_node, cuGraphExecKernelNodeSetParams);
  EXPECT_DECLARED(destroy_graph, cuGraphDestroy);
  EXPECT_DECLARED(instantiate, cuGraphInstantiateWithFlags);
  EXPECT_DECLARED(destroy_instance, cuGraphExecDestroy);
  EXPECT_DECLARED(launch_instance, cuGraphLaunch);
  // Older drivers lack the _v2 to which cuda.h maps this one.
  expect_declared<decltype(::cuEventElapsedTime)>(cu.elapsed_ms, "cuEventElapsedTime", count);
  expect_declared<std::remove_pointer_t<PFN_cuStreamGetCaptureInfo_v11030>>(
      cu.capture_info, "cuStreamGetCaptureInfo_v2", count);
  EXPECT_EQ(sizeof(Library) + count * sizeof(Call<>), sizeof(Driver)) << "a function is missing above";
}

}  // namespace
}  // namespace kernmill::runtime::cuda

#endif
