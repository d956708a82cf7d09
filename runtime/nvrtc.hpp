#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/device.hpp"

namespace kernmill::runtime {

/// Compiles CUDA source to a cubin with NVRTC. It needs no GPU and no driver, and reads only the device's
/// `compute_capability` and `driver`. Thread-safe. Throws DeviceError if no NVRTC here suits the device.
Compiled compile_cuda(const Source& source, const DeviceInfo& device);

/// The version of the NVRTC that compile_cuda() uses, such as "13.0". Throws as that does.
std::string nvrtc_version(const DeviceInfo& device);

/// Where that NVRTC and its headers lie. Throws as compile_cuda() does.
std::vector<std::filesystem::path> nvrtc_folders(const DeviceInfo& device);

/// The headers of that CUDA version under the prefixes, which may have wildcards; or else the first of the
/// same major version. Empty if there are none.
std::filesystem::path find_cuda_headers(const std::vector<std::string>& prefixes, int major, int minor);

}  // namespace kernmill::runtime
