// /v1/manifest, and what goes into it and out of it.

#include <map>

#include <nlohmann/json.hpp>

#include "api/privacy.hpp"
#include "api/routes.hpp"
#include "api/views.hpp"
#include "core/parse/names.hpp"

namespace kernmill::routes {
namespace {

/// Empty if this daemon has no such device any more.
std::string key_of(const Asked& asked, const Devices& devices) {
  try {
    return make_target(asked.workload, devices.select(asked.device, asked.workload), asked.constraints).key;
  } catch (const Error&) {
    return "";
  }
}

/// The deletion may have come from the upstream.
bool is_deleted_source(const Asked& asked, Daemon& daemon) {
  if (!is_custom(asked.workload)) return false;
  const std::string key = key_of(asked, daemon.devices());
  const Store& store = daemon.catalog().store();
  return store.tombstone(key) && !store.entry(key);
}

}  // namespace

std::string portable_selector(std::string_view selector, const Target& target, const Devices& devices) {
  const DeviceInfo& device = target.device;
  std::string word = lower_case(selector);
  if (word == "auto" || word == to_string(device.backend)) return word;
  const std::string fingerprint = device.fingerprint();
  if (word != device.id && devices.select(device.name, target.workload).fingerprint() == fingerprint)
    return device.name;
  const DeviceInfo* first_alike = devices.with_fingerprint(fingerprint);
  return first_alike ? first_alike->id : device.id;
}

bool forget_source(const Call& call) {
  if (const auto entry = call.daemon.catalog().store().entry(call.name)) {
    const Workload workload = workload_of(*entry);
    return is_custom(workload) && call.traffic.forget(workload);
  }
  for (const Asked& asked : call.traffic.requests()) {
    if (is_custom(asked.workload) && key_of(asked, call.daemon.devices()) == call.name) {
      return call.traffic.forget(asked.workload);
    }
  }
  return false;
}

Response get_manifest(const Call& call) {
  std::multimap<std::string, Asked> by_name;
  for (Asked& asked : call.traffic.requests()) {
    if (hides::workload(call, asked.workload) || is_deleted_source(asked, call.daemon)) continue;
    std::string name = label_of(asked.workload);
    by_name.emplace(std::move(name), std::move(asked));
  }
  Json workloads = Json::array();
  for (const auto& [name, asked] : by_name) {
    workloads.push_back(
        {{"name", name}, {"workload", Json::parse(asked.workload.text())}, {"recorded", asked.options()}});
  }
  return json_response({{"workloads", std::move(workloads)}});
}

}  // namespace kernmill::routes
