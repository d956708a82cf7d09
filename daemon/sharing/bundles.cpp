#include "daemon/sharing/bundles.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include <fmt/core.h>

#include "cache/bundle.hpp"
#include "core/digest.hpp"
#include "core/source_variants.hpp"
#include "daemon/daemon.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

cache::Bundle gather(Daemon& daemon, const EntryFilter& is_taken, const std::stop_token& stop) {
  Catalog& catalog = daemon.catalog();
  cache::Bundle bundle;
  size_t bytes = 0;
  for (const std::string& key : catalog.store().keys({}, std::numeric_limits<size_t>::max())) {
    if (stop.stop_requested()) throw Error(ErrorCode::unavailable, "the export was interrupted");
    std::optional<cache::Record> record = daemon.exchange().record(key);
    const Entry* entry = record ? record->entry() : nullptr;
    if (entry == nullptr || !is_taken(*entry)) continue;
    const std::optional<Artifact> artifact = catalog.artifact(*entry);
    if (!artifact) continue;
    size_t more = entry->plan.workload.size();
    for (const auto& binary : artifact->binaries) {
      if (bundle.binaries.insert(binary).second) more += binary.second->size();
    }
    cache::Archive::check_size(0, bytes += more);
    bundle.reservation->grow_by(more);
    bundle.records.push_back(std::move(*record));
  }
  return bundle;
}

/// Those of the workloads that the entry serves.
std::vector<std::string> workload_digests(const Entry& entry) {
  std::vector<std::string> digests;
  for (const Workload& variant : source_variants(workload_of(entry)))
    digests.push_back(sha256(variant.text()));
  return digests;
}

/// Each entry's workload_digests(), by its key.
using ServedWorkloads = std::map<std::string, std::vector<std::string>>;

void require_all(const std::vector<Wanted>& wanted, const cache::Bundle& bundle,
                 const ServedWorkloads& served) {
  std::map<std::string, std::vector<const Entry*>> held;
  for (const cache::Record& record : bundle.records) {
    for (const std::string& digest : served.at(record.key())) held[digest].push_back(record.entry());
  }
  const auto is_missing = [&](const Wanted& one) {
    return std::ranges::none_of(held[one.workload_sha256],
                                [&](const Entry* entry) { return !one.will_do || one.will_do(*entry); });
  };
  const auto first = std::ranges::find_if(wanted, is_missing);
  if (first == wanted.end()) return;
  const auto more = std::count_if(first + 1, wanted.end(), is_missing);
  throw Error(
      ErrorCode::not_cached,
      fmt::format("{} has no plan {}{}; run `kernmill warm` first", first->label,
                  held[first->workload_sha256].empty() ? "that was checked at its whole shape"
                                                       : "for its device, features and cap on scratch",
                  more > 0 ? fmt::format(", nor have {} more", more) : ""),
      first->pointer);
}

void add_validators(const cache::Bundle& bundle, Daemon& daemon) {
  for (const cache::Bundle::Validator& validator : bundle.validators) {
    // A hub passes on entries that others signed, and may have no key to sign its own validators with.
    if (!daemon.keyring().accepts(validator.statement(), validator.signature)) continue;
    daemon.compile_service().add_validator(validator.name, *bundle.binaries.at(validator.binary));
  }
}

/// A device whose driver is not the bundle's is served from keys of its own, which must go back too. So it
/// gets copies of the entries, which are checked on their first use like the rest.
std::vector<Entry> copies_for(const Devices& devices, const std::vector<Entry>& entries) {
  std::set<std::string> keys;
  for (const Entry& entry : entries) keys.insert(entry.key);
  std::vector<Entry> copies;
  for (const DeviceInfo& device : devices.all()) {
    const std::string model = device.model();
    const std::string fingerprint = device.fingerprint();
    for (const Entry& entry : entries) {
      if (entry.provenance.model != model) continue;
      Entry copy = entry;
      copy.key = entry_key(workload_of(copy).key(), fingerprint, copy.constraints);
      copy.plan.device.fingerprint = fingerprint;
      copy.provenance.driver = device.driver;
      copy.signature.clear();
      if (keys.insert(copy.key).second) copies.push_back(std::move(copy));
    }
  }
  return copies;
}

}  // namespace

std::string export_bundle(Daemon& daemon, const std::optional<std::vector<Wanted>>& wanted,
                          const EntryFilter& is_hidden, const std::stop_token& stop) {
  std::set<std::string> digests;
  if (wanted) {
    for (const Wanted& one : *wanted) digests.insert(one.workload_sha256);
  }
  const auto is_wanted = [&](const std::string& digest) { return digests.contains(digest); };
  ServedWorkloads served;
  const auto is_taken = [&](const Entry& entry) {
    if (wanted) {
      std::vector<std::string> own = workload_digests(entry);
      if (std::ranges::none_of(own, is_wanted)) return false;
      served.emplace(entry.key, std::move(own));
    }
    return !is_hidden || !is_hidden(entry);
  };
  cache::Bundle bundle = gather(daemon, is_taken, stop);
  if (wanted) require_all(*wanted, bundle, served);
  for (auto& [name, binary] : daemon.compile_service().validators()) {
    bundle.reservation->grow_by(binary.size());
    cache::Bundle::Validator& validator =
        bundle.validators.emplace_back(cache::Bundle::Validator{name, sha256(binary)});
    validator.signature = daemon.keyring().sign(validator.statement());
    bundle.binaries.emplace(validator.binary, std::make_shared<const std::string>(std::move(binary)));
  }
  return bundle.pack();
}

Imported import_bundle(Daemon& daemon, std::string_view bytes) {
  const cache::Bundle bundle = cache::Bundle::unpack(bytes);
  const size_t taken = daemon.exchange().adopt(bundle.records, bundle.binaries, {.lifts_pins = false});
  add_validators(bundle, daemon);
  log::info("imported {} of a bundle's {} entries", taken, bundle.records.size());
  return {bundle.records.size(), taken};
}

Imported restore_bundle(Daemon& daemon, std::string_view bytes) {
  const cache::Bundle bundle = cache::Bundle::unpack(bytes);
  std::vector<Entry> entries;
  for (const cache::Record& record : bundle.records) {
    if (record.entry() == nullptr) throw Error(ErrorCode::invalid_request, "a deletion must come by itself");
    daemon.exchange().verify(record);
    // With no device, it goes back only for the sake of other machines.
    if (daemon.devices().all().empty() && !record.signature().empty() && !daemon.keyring().can_sign()) {
      throw Error(
          ErrorCode::invalid_request,
          "the bundle is signed, and this hub has no key to sign its pins with, so its machines would not "
          "go back; give it a --signing-key that they trust, or import at a daemon that has one");
    }
    entries.push_back(*record.entry());
  }
  std::ranges::sort(entries, is_better_twin);
  const std::vector<Entry> copies = copies_for(daemon.devices(), entries);

  const size_t changed = daemon.exchange().restore(entries, copies, bundle.binaries);
  entries.insert(entries.end(), copies.begin(), copies.end());
  for (const Entry& entry : entries)
    daemon.scheduler().forget(entry.key, "its entry was replaced from a bundle");
  add_validators(bundle, daemon);
  log::info("imported a bundle's {} entries with --replace, which changed and pinned {}",
            bundle.records.size(), changed);
  return {bundle.records.size(), std::min(changed, bundle.records.size())};
}

}  // namespace kernmill::daemon
