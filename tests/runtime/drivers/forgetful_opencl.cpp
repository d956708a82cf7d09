// A layer for the OpenCL loader, under which a program that was loaded from a binary tells nothing of its
// kernels' parameters. The standard allows that, and Intel's drivers do it.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

#include <algorithm>
#include <cstring>

namespace {

cl_icd_dispatch& driver() {
  static cl_icd_dispatch table;
  return table;
}

cl_int argument_info(cl_kernel kernel, cl_uint index, cl_kernel_arg_info name, size_t room, void* value,
                     size_t* size) {
  cl_program program = nullptr;
  size_t source_size = 0;
  driver().clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(void*), static_cast<void*>(&program), nullptr);
  driver().clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, nullptr, &source_size);
  if (source_size <= 1) return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
  return driver().clGetKernelArgInfo(kernel, index, name, room, value, size);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetLayerInfo(cl_layer_info name, size_t /*room*/, void* value, size_t* size) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (value != nullptr) *static_cast<cl_layer_api_version*>(value) = CL_LAYER_API_VERSION_100;
  if (size != nullptr) *size = sizeof(cl_layer_api_version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* below, cl_uint* own_entries,
                   const cl_icd_dispatch** own) {
  static cl_icd_dispatch table;
  *own_entries = std::min<cl_uint>(entries, sizeof table / sizeof(void*));
  std::memcpy(&driver(), below, *own_entries * sizeof(void*));
  table = driver();
  table.clGetKernelArgInfo = argument_info;
  *own = &table;
  return CL_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
