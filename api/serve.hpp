#pragma once

#include "core/daemon_settings.hpp"

namespace kernmill::api {

/// Runs a daemon until SIGTERM or SIGINT, and returns the exit status: 2 if the settings are at fault. Prints
/// "listening on URL" to stdout once it answers, and logs to stderr, where it also says why it could not
/// start. Workers are this same program, started as `kernmill worker`.
int serve(const DaemonSettings& settings);

}  // namespace kernmill::api
