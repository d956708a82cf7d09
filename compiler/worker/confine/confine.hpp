#pragma once

// What keeps a user's kernel from the rest of the machine. docs/security.md says what is promised.

#include <filesystem>
#include <string>
#include <vector>

#include "core/device.hpp"

namespace kernmill::worker {

/// What this machine's Linux lacks to confine a worker of the device. Empty if nothing.
std::string obstacle_to_confinement(const DeviceInfo& device);

enum class WorkerRole { compiles, launches };

/// Leaves this process its working directory, the system's programs and libraries, and the drivers' files,
/// less the `secrets` among them; and takes its network and privileges. Threads that are already running
/// would escape, so there must be none. Throws std::system_error.
void confine(const DeviceInfo& device, WorkerRole role, const std::vector<std::filesystem::path>& secrets);

/// Also takes, from every thread, what drivers need only while they start: Unix sockets, signals to other
/// processes, and changes to files' attributes. For a worker whose kernels are native code.
void confine_native_code();

}  // namespace kernmill::worker
