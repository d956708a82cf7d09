#pragma once

#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/entry.hpp"
#include "core/workload.hpp"

namespace kernmill::daemon {

/// A workload, on one device, under a caller's constraints: what a key stands for.
struct Target {
  Workload workload;
  DeviceInfo device;
  Constraints constraints;
  std::string key;
};

/// Drops the features that no plan on this device could use, so that they do not split its keys. The
/// feature for ranges is there if, and only if, the workload has some.
Target make_target(Workload workload, DeviceInfo device, Constraints constraints);
/// All targets whose entries serve this one: itself, and then its workload's other source_variants().
std::vector<Target> variants_of(const Target& target);
/// What an entry was made for.
Target target_of(const Entry& entry, DeviceInfo device);
Workload workload_of(const Entry& entry);

/// One short line for lists and logs: "softmax float32 x[64, 1000] log=true". What it cannot show, such as a
/// user's source, is told apart by the start of the workload's key.
std::string label_of(const Workload& workload);

}  // namespace kernmill::daemon
