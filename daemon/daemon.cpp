#include "daemon/daemon.hpp"

#include <condition_variable>

#include "cache/log.hpp"
#include "core/respelling.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kErrandThreads = 4;
constexpr size_t kReducedPlansPerRound = 8;
constexpr std::chrono::milliseconds kWatchPeriod{500};

/// Empty if there is no such device any more.
std::string key_of(const Asked& asked, const Devices& devices) {
  try {
    return make_target(asked.workload, devices.select(asked.device, asked.workload), asked.constraints).key;
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

Daemon::Options Daemon::options_of(const Settings& settings) {
  if (settings.lend && (settings.upstream.empty() || cache::is_bucket(settings.upstream))) {
    throw Error(ErrorCode::invalid_request, "--lend needs a hub to lend to; name one with --upstream URL");
  }
  if (settings.lend && settings.no_compile) {
    throw Error(ErrorCode::invalid_request,
                "--lend compiles for others, so it does not go with --no-compile");
  }
  return {
      .devices = settings.devices,
      .catalog = {cache::Keyring(settings.signing_key, settings.trusted_keys), settings.max_size_bytes},
      .replicator = {.remote = settings.upstream.empty() ? nullptr : cache::open_remote(settings.upstream)},
      .lend_to = settings.lend ? settings.upstream : "",
      .resolver = {.may_compile = !settings.no_compile}};
}

Daemon::Daemon(cache::Database& database, Workshop& workshop, const Options& options)
    : database_(database),
      errands_(kErrandThreads),
      lenders_(errands_, options.lenders),
      device_watch_(workshop, options.upkeep_period),
      workshop_(borrowing_workshop(device_watch_, lenders_)),
      devices_(workshop, options.devices, &lenders_),
      catalog_(database, errands_, workshop.revision(), options.catalog),
      intake_(catalog_, *workshop_),
      replicator_(catalog_, intake_, devices_, options.replicator),
      tuner_(catalog_, replicator_, *workshop_),
      scheduler_(database, devices_, tuner_, *workshop_, errands_, options.scheduler),
      resolver_(catalog_, intake_, replicator_, scheduler_, *workshop_, errands_, options.resolver) {
  if (!options.lend_to.empty()) lender_.emplace(options.lend_to, catalog_.keyring(), devices_, device_watch_);
  catalog_.on_loss([this](std::string_view key) { scheduler_.lose(key); });
  catalog_.on_deletion([this](std::string_view key, const Entry* entry) { forget_source(key, entry); });
  upkeep_ = std::jthread(
      [this, period = options.upkeep_period](const std::stop_token& stop) { keep_up(stop, period); });
}

bool Daemon::forget_source(std::string_view key) {
  const auto entry = catalog_.store().entry(key);
  return forget_source(key, entry ? &*entry : nullptr);
}

bool Daemon::forget_source(std::string_view key, const Entry* entry) {
  const auto forget = [&](const Workload& workload) {
    bool was_there = traffic_.forget(workload);
    for (const Workload& other : respellings(workload)) was_there |= traffic_.forget(other);
    return was_there;
  };
  if (entry != nullptr) {
    const Workload workload = workload_of(*entry);
    return is_custom(workload) && forget(workload);
  }
  for (const Asked& asked : traffic_.requests()) {
    if (is_custom(asked.workload) && key_of(asked, devices_) == key) return forget(asked.workload);
  }
  return false;
}

std::string_view Daemon::urgent_trouble() const {
  return database_.is_being_repaired() ? "the store is damaged, and is being repaired" : "";
}

std::string Daemon::trouble() const {
  if (const std::string_view urgent = urgent_trouble(); !urgent.empty()) return std::string(urgent);
  if (devices_.all().empty() && !devices_.none_wanted()) return devices_.describe();
  // A daemon that compiles nothing can do all its work from a store that it may only read.
  const bool compiles = resolver_.may_compile() && !devices_.none_wanted();
  const std::string store = !compiles && database_.is_read_only() ? "" : store_trouble();
  const std::string devices = device_watch_.trouble();
  return store + (store.empty() || devices.empty() ? "" : "; ") + devices;
}

void Daemon::probe(std::function<void()> alive) {
  // The errands wait for a repair, which takes minutes in a large store and is no hang.
  if (database_.is_being_repaired()) {
    alive();
  } else {
    errands_.post(std::move(alive));
  }
}

void Daemon::stop() {
  upkeep_.request_stop();
  bulk_work_.finish();
  lender_.reset();
  scheduler_.stop();
  resolver_.stop();
  replicator_.stop();
  upkeep_ = {};
  errands_.finish();
  try {
    catalog_.save_usage();
  } catch (const Error& error) {
    log::warning("the entries' times of use are lost: {}", error.what());
  }
}

void Daemon::keep_up(const std::stop_token& stop, std::chrono::milliseconds period) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  Clock::time_point round_at;
  while (!never.wait_for(lock, stop, std::min(period, kWatchPeriod), [&] { return stop.stop_requested(); })) {
    try {
      database_.resume();
      catalog_.repair();
      device_watch_.examine(stop);
      catalog_.limit_size(stop);
      if (Clock::now() < round_at) continue;
      round_at = Clock::now() + period;
      scheduler_.save();
      catalog_.collect();
      check_reduced_plans(stop);
    } catch (const std::exception& error) {
      log::warning("upkeep failed: {}", error.what());
    }
  }
}

/// Takes a few in turn each round, so that those which still have no room do not hold up the rest.
void Daemon::check_reduced_plans(const std::stop_token& stop) {
  const auto keys = catalog_.store().reduced_keys(last_reduced_key_, kReducedPlansPerRound);
  last_reduced_key_ = keys.size() == kReducedPlansPerRound ? keys.back() : "";
  for (const std::string& key : keys) {
    const CachedPtr cached = catalog_.find(key);
    const DeviceInfo* device = cached ? devices_.own_or_lent(cached->entry.plan.device.fingerprint) : nullptr;
    if (!device || stop.stop_requested() || !scheduler_.is_calm(*device)) continue;
    try {
      tuner_.check_in_full(*cached, *device, stop);
    } catch (const Error& error) {
      log::debug("entry {} cannot be checked in full yet: {}", key, error.what());
    }
  }
}

}  // namespace kernmill::daemon
