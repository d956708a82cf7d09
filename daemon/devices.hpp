#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/device.hpp"
#include "core/workload.hpp"
#include "daemon/compile/compile_service.hpp"
#include "daemon/lending/lender_pool.hpp"

namespace kernmill::daemon {

/// The devices that a daemon may use: its own, and those that are lent to it. Thread-safe. What it points to
/// lasts as long as it does.
class Devices {
 public:
  /// `wanted` is DaemonSettings::devices. Throws Error(no_device) if it names one that is not there, and
  /// Error(unavailable) if that one's back end has no device at all, as when its driver has yet to start.
  Devices(CompileService& compile_service, std::string_view wanted, const LenderPool* lenders = nullptr);

  /// This machine's own, the fastest first.
  const std::vector<DeviceInfo>& all() const { return devices_; }
  /// The others, the fastest first; but those that nobody offers any more come last.
  std::vector<LenderPool::Lent> lent() const;
  /// Which back ends are missing, and what to install.
  const std::vector<std::string>& notes() const { return notes_; }
  bool none_wanted() const { return none_wanted_; }

  /// The first of all() and lent() that `selector` names and that the workload has a source for. Throws
  /// Error(no_device), which says what there is.
  const DeviceInfo& select(std::string_view selector, const Workload& workload) const;
  /// A device of this machine with this fingerprint, by preference the one with this id. Null if there is
  /// none.
  const DeviceInfo* with_fingerprint(std::string_view fingerprint, std::string_view id = {}) const;
  /// The same, but it may be a lent one.
  const DeviceInfo* own_or_lent(std::string_view fingerprint, std::string_view id = {}) const;

  /// A sentence or more on what there is and what is missing.
  std::string describe() const;

 private:
  void keep_only(std::string_view list);

  std::vector<DeviceInfo> devices_;
  std::vector<std::string> notes_;
  bool none_wanted_;
  const LenderPool* lenders_;
};

}  // namespace kernmill::daemon
