#pragma once

#include <functional>

#include "core/daemon_settings.hpp"

namespace kernmill::cli {

/// Runs the command that the words name, and returns its exit status. `serve` runs a daemon; it is passed in
/// so that the commands do not depend on the daemon.
int run_command_line(int argc, const char* const* argv,
                     const std::function<int(const DaemonSettings&)>& serve);

}  // namespace kernmill::cli
