#pragma once

// The part of the CUDA driver API that Kernmill uses. It is not taken from cuda.h, since Kernmill and its
// Python package must build where there is no toolkit, and NVIDIA's licence keeps the header out of this
// repository. Instead tests/runtime/cuda_header_test.cpp holds every declaration against it, which `./dev
// test` always does: with no toolkit, it takes the header from NVIDIA's wheel.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/cuda_constants.hpp"
#include "runtime/device.hpp"
#include "runtime/library.hpp"

namespace kernmill::runtime::cuda {

/// Contexts, modules, functions, streams, events and graphs are all opaque pointers.
using Handle = void*;
using Address = unsigned long long;

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNodeParams {
  Handle function = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  void** arguments = nullptr;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

/// CUlaunchAttribute, with a value that is an int.
struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<int, 16> value{};
};

/// CUlaunchConfig
struct LaunchConfig {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

/// CUgraphEdgeData
struct EdgeData {
  unsigned char from_port = 0;
  unsigned char to_port = 0;
  unsigned char type = 0;
  std::array<unsigned char, 5> reserved{};
};

/// Throws DeviceError unless `code` is CUDA_SUCCESS.
void check(int code, const char* call);

/// A driver function that throws when it fails. A missing one fails only if it is called.
template <typename... Parameters>
class Call {
 public:
  Call(const Library& library, const char* name)
      : name_(name), function_(library.optional<int(Parameters...)>(name)) {}

  const char* name() const { return name_; }
  bool exists() const { return function_ != nullptr; }
  void operator()(Parameters... arguments) const { check(attempt(arguments...), name_); }
  /// Gives the error's number, for destructors and for errors that are expected.
  int attempt(Parameters... arguments) const {
    return exists() ? function_(arguments...) : error::kCallRequiresNewerDriver;
  }

 private:
  const char* name_;
  int (*function_)(Parameters...);
};

/// The suffixes matter: the plain names are the 32-bit or the older forms of these functions.
struct Driver {
  Library library;

  Call<unsigned> init{library, "cuInit"};
  Call<int*> version{library, "cuDriverGetVersion"};
  Call<int, const char**> error_name{library, "cuGetErrorName"};
  Call<int, const char**> error_text{library, "cuGetErrorString"};

  Call<int*> device_count{library, "cuDeviceGetCount"};
  Call<int*, int> device{library, "cuDeviceGet"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName"};
  Call<unsigned char*, int> device_uuid{library, "cuDeviceGetUuid_v2"};
  Call<size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Call<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};

  Call<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Call<int> release_primary_context{library, "cuDevicePrimaryCtxRelease_v2"};
  Call<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};
  Call<int*> context_device{library, "cuCtxGetDevice"};

  Call<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Call<Handle> destroy_stream{library, "cuStreamDestroy_v2"};
  Call<Handle> synchronize{library, "cuStreamSynchronize"};
  Call<Handle, Handle*> stream_context{library, "cuStreamGetCtx"};
  Call<Handle, unsigned long long*> stream_id{library, "cuStreamGetId"};

  Call<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2"};
  Call<Address*, size_t> allocate{library, "cuMemAlloc_v2"};
  Call<Address> deallocate{library, "cuMemFree_v2"};
  Call<Address, const void*, size_t, Handle> upload{library, "cuMemcpyHtoDAsync_v2"};
  Call<void*, Address, size_t, Handle> download{library, "cuMemcpyDtoHAsync_v2"};
  Call<Address, Address, size_t, Handle> copy{library, "cuMemcpyDtoDAsync_v2"};

  Call<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Call<Handle> unload_module{library, "cuModuleUnload"};
  Call<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction"};
  Call<int*, int, Handle> function_attribute{library, "cuFuncGetAttribute"};
  Call<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Call<Handle, size_t, size_t*, size_t*> parameter_info{library, "cuFuncGetParamInfo"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**>
      launch{library, "cuLaunchKernel"};
  Call<void*, Handle, void**, void**> launch_with_attributes{library, "cuLaunchKernelEx"};

  Call<void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*, int,
       int, int, int>
      encode_tiled{library, "cuTensorMapEncodeTiled"};
  Call<void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*, const int*, uint32_t,
       uint32_t, const uint32_t*, int, int, int, int>
      encode_im2col{library, "cuTensorMapEncodeIm2col"};

  Call<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Call<Handle> destroy_event{library, "cuEventDestroy_v2"};
  Call<Handle, Handle> record_event{library, "cuEventRecord"};
  Call<Handle> wait_for_event{library, "cuEventSynchronize"};
  /// Its _v2 has the same parameters, and is missing before CUDA 12.8.
  Call<float*, Handle, Handle> elapsed_ms{library, "cuEventElapsedTime"};

  Call<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Call<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  /// Its _v3 is missing before CUDA 12.3.
  Call<Handle, int*, uint64_t*, Handle*, Handle**, size_t*> capture_info{library,
                                                                         "cuStreamGetCaptureInfo_v2"};
  Call<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Call<Handle*, unsigned> create_graph{library, "cuGraphCreate"};
  Call<Handle*, Handle, Handle*, size_t, void*> add_kernel_node{library, "cuGraphAddKernelNode_v2"};
  /// Missing before CUDA 12.3, whose graphs are the first to hold dependent launches.
  Call<Handle, Handle*, Handle*, void*, size_t> add_edges{library, "cuGraphAddDependencies_v2"};
  Call<Handle, Handle, void*> set_kernel_node{library, "cuGraphExecKernelNodeSetParams_v2"};
  Call<Handle> destroy_graph{library, "cuGraphDestroy"};
  Call<Handle*, Handle, unsigned long long> instantiate{library, "cuGraphInstantiateWithFlags"};
  Call<Handle> destroy_instance{library, "cuGraphExecDestroy"};
  Call<Handle, Handle> launch_instance{library, "cuGraphLaunch"};
};

/// Loads and initialises the driver on first use. Throws DeviceError.
const Driver& driver();

DeviceInfo describe(int ordinal);
/// Whether the GPU's memory is the host's, as on Jetson.
bool is_integrated(int ordinal);

ComputeMode compute_mode(int ordinal);

/// Makes a context current for a scope, and leaves the caller's as it was. Destructors use it, so a
/// failure is left for the next call to report.
///
/// While any thread captures a graph, the driver by default fails that capture at a call such as cuMemFree.
/// Ours touch no captured work, so the scope also lifts that rule for this thread.
class Current {
 public:
  explicit Current(Handle context) : driver_(driver()), pushed_(driver_.push_context.attempt(context) == 0) {
    driver_.exchange_capture_mode.attempt(&capture_mode_);
  }
  ~Current() {
    driver_.exchange_capture_mode.attempt(&capture_mode_);
    Handle popped = nullptr;
    if (pushed_) driver_.pop_context.attempt(&popped);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  const Driver& driver_;
  bool pushed_;
  int capture_mode_ = kRelaxedCapture;
};

std::unique_ptr<Kernel> load_kernel(Handle context, const std::string& binary, const std::string& name);

}  // namespace kernmill::runtime::cuda
