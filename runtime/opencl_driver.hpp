#pragma once

// The OpenCL ICD loader, opened at run time so that a machine without one still runs Kernmill.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/library.hpp"

namespace kernmill::runtime::opencl {

/// Throws DeviceError if there is none.
const Library& loader();

/// The loader's function of that name, with the type that cl.h gives it.
#define KERNMILL_CL(name)                                                      \
  ([] {                                                                        \
    static auto* const function = opencl::loader().get<decltype(name)>(#name); \
    return function;                                                           \
  }())

/// Throws DeviceError unless `code` is CL_SUCCESS.
void check(cl_int code, const char* call);
/// The same for a call that waits for kernels. Drivers have no agreed code for a kernel's fault.
void check_wait(cl_int code, const char* call);

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

/// Asks one of the clGet…Info functions for a value. Zero if the driver does not know the question.
template <typename T, typename Function, typename... Subject>
T query(Function function, Subject... subject) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
  return function(subject..., sizeof(T), static_cast<void*>(&value), nullptr) == CL_SUCCESS ? value : T{};
}

/// Likewise for text.
template <typename Function, typename... Subject>
std::string query_text(Function function, Subject... subject) {
  size_t size = 0;
  if (function(subject..., 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string text(size, '\0');
  return function(subject..., size, text.data(), nullptr) == CL_SUCCESS ? trimmed(text) : std::string();
}

/// The devices of every platform, in the order of their ids. Throws DeviceError if there are none.
std::vector<cl_device_id> all_devices();
DeviceInfo describe(cl_device_id device);

std::string build_log(cl_program program, cl_device_id device);
/// With semicolons between them.
std::string kernel_names(cl_program program);
Owned<cl_kernel> create_kernel(cl_program program, const std::string& name);
/// A type is empty where the driver does not say.
std::vector<Parameter> parameters_of(cl_kernel kernel);
std::optional<Dim3> required_block_of(cl_kernel kernel, cl_device_id device);

Compiled compile(cl_context context, cl_device_id device, const Source& source);
std::unique_ptr<Kernel> load_kernel(cl_context context, cl_device_id device, const std::string& binary,
                                    const std::string& name);

}  // namespace kernmill::runtime::opencl
