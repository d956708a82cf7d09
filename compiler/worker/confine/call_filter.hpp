#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>

namespace kernmill::worker {

/// Whether this machine's Linux can filter the system calls of all of a process's threads.
bool has_seccomp();

/// A seccomp deny-list: drivers are closed and change, so the calls that they need cannot be listed. A denied
/// call fails with EPERM, and a call by another ABI ends the process. Throws std::system_error.
class CallFilter {
 public:
  CallFilter();

  /// A call that this architecture lacks is passed over. A name that cannot be looked up is an error.
  void deny(std::initializer_list<const char*> calls);
  void deny_unless(const char* call, uint64_t first_argument);
  /// Binds every thread and all that they start, for good.
  void enforce();

 private:
  std::unique_ptr<void, void (*)(void*)> filter_;
};

}  // namespace kernmill::worker
