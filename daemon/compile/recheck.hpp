#pragma once

// The one rule for when a plan that has been validated before is dropped. A fault of the machine drops none.

#include "daemon/compile/compile_service.hpp"

namespace kernmill::daemon {

/// Whether a trial of a stored plan's own binaries that ends so shows the plan to be bad. A crash or a failed
/// launch has been repeated in a new worker by then. A timeout may be the work of other programs.
bool proves_bad(TrialStatus status);

/// Puts a stored plan through gates 3 and 4. Unless the verdict is ok, the plan is bad. Throws
/// Error(device_busy) if that is not known, and as the compile service does.
///
/// If `control` allows a compile, a hang is told from a busy device: the plan hangs if it times out both
/// before and after a new plan for the same target has passed.
compiler::Verdict recheck(CompileService& compile_service, const Target& target, const Artifact& artifact,
                          const JobControl& control);

}  // namespace kernmill::daemon
