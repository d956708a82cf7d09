#pragma once

#include <chrono>
#include <filesystem>

#include "compiler/worker/protocol.hpp"

namespace kernmill::worker {

inline constexpr std::chrono::seconds kDriverStartTimeout{60};

/// Has workers list the devices. A back end that fails leaves a note.
Inventory take_inventory(const std::filesystem::path& program, const std::filesystem::path& folder);

}  // namespace kernmill::worker
