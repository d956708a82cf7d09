#pragma once

// What the back ends offer to device.cpp, and what they share.

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device.hpp"

namespace kernmill::runtime {

std::vector<DeviceInfo> list_cuda_devices();
std::unique_ptr<Device> open_cuda_device(int ordinal);
std::unique_ptr<Device> attach_cuda_device(Queue stream);
bool is_exclusive_cuda_device(int ordinal);

std::vector<DeviceInfo> list_opencl_devices();
std::unique_ptr<Device> open_opencl_device(int ordinal);
std::unique_ptr<Device> attach_opencl_device(Queue queue);

/// What the host could still give a process, its page cache included. Linux overcommits, so an allocation
/// would not tell.
std::optional<int64_t> available_host_bytes();
/// For a device that is_exclusive(), and refuses a context.
DeviceError occupied(const DeviceInfo& device);
/// A scalar as a kernel receives it, in the first size_of(dtype) bytes.
std::array<std::byte, 8> encode(const Scalar& scalar);
MemoryHandle bound(const Bindings& buffers, const std::string& name);
/// "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", as nvidia-smi prints it.
std::string format_uuid(std::span<const unsigned char, 16> bytes);
/// Up to the first NUL, less outer white space.
std::string trimmed(const std::string& text);

}  // namespace kernmill::runtime
