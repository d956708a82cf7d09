#pragma once

#include <stop_token>
#include <string>

#include "daemon/catalog.hpp"
#include "daemon/workshop.hpp"

namespace kernmill::daemon {

/// Puts plans from elsewhere through gates 3 and 4 on this machine's devices. Thread-safe. Its calls block.
class Intake {
 public:
  Intake(Catalog& catalog, Workshop& workshop) : catalog_(catalog), workshop_(workshop) {}

  /// Tries an entry that is not stored yet. One that fails is refused. Throws Error if it could not be tried.
  bool passes(const Entry& entry, const Binaries& binaries, const DeviceInfo& device,
              const Oversight& oversight);
  /// The same for a stored entry that is unchecked. One that fails is dropped too.
  void check(const Cached& cached, const DeviceInfo& device, const Oversight& oversight);
  /// Tries the launches of the target's twins under its own driver, and makes the first that pass its plan.
  bool carry_over(const Target& target, const Oversight& oversight);

  /// Remembers that the entry's plan is bad.
  void refuse(const Entry& entry, const std::string& why);

 private:
  bool carry_over(const Entry& twin, const Target& target, const Oversight& oversight);

  Catalog& catalog_;
  Workshop& workshop_;
};

}  // namespace kernmill::daemon
