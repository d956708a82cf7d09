#pragma once

#include <functional>

#include "daemon/settings.hpp"

namespace kernmill::cli {

/// Runs the command that the words name, and returns its exit status. `serve` runs a daemon; it is passed in
/// so that the commands depend on nothing of the daemon but its settings.
int run_command_line(int argc, const char* const* argv,
                     const std::function<int(const daemon::Settings&)>& serve);

}  // namespace kernmill::cli
