#pragma once

// The one rule for when a plan that has passed the gates before is lost. A fault of the machine costs none.

#include "daemon/workshop.hpp"

namespace kernmill::daemon {

/// Whether a trial of a stored plan's own binaries that ends so shows the plan to be bad. A crash or a failed
/// launch has been repeated in a new worker by then. A timeout may be the work of other programs.
bool condemns(TrialStatus status);

/// Puts a stored plan through gates 3 and 4. Unless the verdict is ok, the plan is bad. Throws
/// Error(device_busy) if that is not known, and as the workshop does.
///
/// If the oversight allows a compile, a hang is told from a busy device: the plan hangs if it times out both
/// before and after a new plan for the same target has passed.
compiler::Verdict recheck(Workshop& workshop, const Target& target, const Artifact& artifact,
                          const Oversight& oversight);

}  // namespace kernmill::daemon
