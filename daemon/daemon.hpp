#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include "cache/database.hpp"
#include "daemon/catalog.hpp"
#include "daemon/device_watch.hpp"
#include "daemon/devices.hpp"
#include "daemon/lender.hpp"
#include "daemon/lenders.hpp"
#include "daemon/replicator.hpp"
#include "daemon/resolver.hpp"
#include "daemon/scheduler.hpp"
#include "daemon/task_pool.hpp"
#include "daemon/traffic.hpp"
#include "daemon/tuner.hpp"
#include "daemon/workshop.hpp"

namespace kernmill::daemon {

/// Everything but the HTTP: owns the parts, starts and stops them in order, and does their upkeep.
class Daemon {
 public:
  struct Options {
    std::string devices = "all";
    Catalog::Options catalog;
    Replicator::Options replicator;
    Lenders::Options lenders;
    std::string lend_to;  ///< A hub's URL, or empty.
    Resolver::Options resolver;
    Scheduler::Options scheduler;
    std::chrono::milliseconds upkeep_period{15'000};
  };

  /// Reads the key files that the settings name. Throws Error(invalid_request).
  static Options options_of(const Settings& settings);

  /// Both must outlive it. Throws Error(no_device) as Devices does.
  Daemon(cache::Database& database, Workshop& workshop, const Options& options);
  ~Daemon() { stop(); }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  /// For work that may read the store but waits for nothing else.
  TaskPool& errands() { return errands_; }
  Workshop& workshop() { return *workshop_; }
  const Devices& devices() const { return devices_; }
  Catalog& catalog() { return catalog_; }
  Lenders& lenders() { return lenders_; }
  Replicator& replicator() { return replicator_; }
  Scheduler& scheduler() { return scheduler_; }
  Resolver& resolver() { return resolver_; }
  /// For work on the whole store, which must not hold up the errands.
  TaskPool& bulk_work() { return bulk_work_; }
  Traffic& traffic() { return traffic_; }

  /// Takes the custom kernel that has this key out of the traffic, however its lines end. False if it is not
  /// there. Throws Error(unavailable).
  bool forget_source(std::string_view key);

  /// Empty while the store is well.
  std::string store_trouble() const { return database_.trouble(); }
  /// Why it cannot do its work; empty if it can. An upstream's trouble does not count, since it would take a
  /// whole fleet out of service at once.
  std::string trouble() const;
  /// The same, but only if it holds up the errands, as a repair does. Never waits.
  std::string_view urgent_trouble() const;
  /// Calls `alive`, from any thread, unless the daemon is stuck.
  void probe(std::function<void()> alive);

  /// Ends all work and joins all threads. Callers who wait should have been stopped first, or they get no
  /// answer.
  void stop();

 private:
  bool forget_source(std::string_view key, const Entry* entry);
  void keep_up(const std::stop_token& stop, std::chrono::milliseconds period);
  void check_reduced_plans(const std::stop_token& stop);

  cache::Database& database_;
  TaskPool errands_;
  TaskPool bulk_work_{2};
  Lenders lenders_;
  DeviceWatch device_watch_;
  std::unique_ptr<Workshop> workshop_;
  Devices devices_;
  Traffic traffic_{database_};
  Catalog catalog_;
  Intake intake_;
  Replicator replicator_;
  Tuner tuner_;
  Scheduler scheduler_;
  Resolver resolver_;
  std::optional<Lender> lender_;
  std::string last_reduced_key_;
  std::jthread upkeep_;
};

}  // namespace kernmill::daemon
