#pragma once

// The values of cuda.h that Kernmill uses. tests/runtime/cuda_header_test.cpp checks each against that
// header.

#include <cstddef>

namespace kernmill::runtime::cuda {

/// CUresult
namespace error {
inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kCallRequiresNewerDriver = 36;
inline constexpr int kDeviceUnavailable = 46;
inline constexpr int kInvalidDevice = 101;
inline constexpr int kInvalidImage = 200;
inline constexpr int kInvalidPtx = 218;
inline constexpr int kInvalidSource = 300;
inline constexpr int kNotFound = 500;
inline constexpr int kIllegalAddress = 700;
inline constexpr int kLaunchOutOfResources = 701;
inline constexpr int kLaunchTimeout = 702;
inline constexpr int kAssert = 710;
inline constexpr int kHardwareStackError = 714;
inline constexpr int kIllegalInstruction = 715;
inline constexpr int kMisalignedAddress = 716;
inline constexpr int kInvalidAddressSpace = 717;
inline constexpr int kInvalidPc = 718;
inline constexpr int kLaunchFailed = 719;
inline constexpr int kCooperativeLaunchTooLarge = 720;
inline constexpr int kTensorMemoryLeak = 721;
inline constexpr int kInvalidClusterSize = 912;
}  // namespace error

/// CUdevice_attribute. Those for the y and z axes follow the one for x.
namespace device_attribute {
inline constexpr int kMaxBlockThreads = 1;
inline constexpr int kMaxBlockX = 2;
inline constexpr int kMaxGridX = 5;
inline constexpr int kWarpSize = 10;
inline constexpr int kClockKhz = 13;
inline constexpr int kUnits = 16;
inline constexpr int kIntegrated = 18;
inline constexpr int kComputeMode = 20;
inline constexpr int kMemoryClockKhz = 36;
inline constexpr int kMemoryBusBits = 37;
inline constexpr int kCacheBytes = 38;
inline constexpr int kUnitThreads = 39;
inline constexpr int kMajor = 75;
inline constexpr int kMinor = 76;
inline constexpr int kUnitSharedBytes = 81;
inline constexpr int kUnitRegisters = 82;
inline constexpr int kMaxSharedBytesOptIn = 97;
}  // namespace device_attribute

/// CUfunction_attribute
namespace function_attribute {
inline constexpr int kMaxBlockThreads = 0;
inline constexpr int kStaticSharedBytes = 1;
inline constexpr int kRegisters = 4;
inline constexpr int kMaxDynamicSharedBytes = 8;
}  // namespace function_attribute

/// CUcomputemode, which an administrator may change at any time.
enum class ComputeMode { shared = 0, prohibited = 2, exclusive_process = 3 };

inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kUntimedEvent = 2;
inline constexpr int kThreadLocalCapture = 1;
inline constexpr int kRelaxedCapture = 2;
inline constexpr int kNotCapturing = 0;
/// Programmatic dependent launch: a launch's attribute, and the port and the type of an edge in a graph.
inline constexpr int kProgrammaticSerialization = 6;
inline constexpr unsigned char kProgrammaticPort = 1;
inline constexpr unsigned char kProgrammaticEdge = 1;
/// The size of a CUtensorMap, which is also enough alignment for one.
inline constexpr size_t kTensorMapBytes = 128;

}  // namespace kernmill::runtime::cuda
