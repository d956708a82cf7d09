#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "daemon/lending/messages.hpp"
#include "daemon/util/watchers.hpp"

namespace kernmill::daemon {

/// Whether the device is another machine's.
bool is_lent(const DeviceInfo& device);

/// A hub's side of lending: the machines that offer it their devices, and the work assigned to them.
/// Devices with one fingerprint are one lent device, whoever offers them. Thread-safe.
class LenderPool {
 public:
  struct Options {
    std::chrono::milliseconds hold{5000};     ///< The longest that an offer waits for orders.
    std::chrono::milliseconds lease{15'000};  ///< How soon after its answer the next one must come...
    std::chrono::milliseconds grace{1500};    ///< ...or how soon after the lender has hung up.
  };

  struct Lent {
    const DeviceInfo* device = nullptr;  ///< Lasts as long as the pool.
    std::vector<std::string> hosts;      ///< Empty if nobody offers it any more.
  };

  LenderPool(TaskPool& io_pool, Options options);

  std::vector<Lent> devices() const;
  std::chrono::milliseconds hold() const { return options_.hold; }

  /// Calls `answer` from the I/O pool once there are orders for the lender, or `stop` is requested: that
  /// must be after hold(), or else when the lender hangs up. Throws Error(unavailable) if there is no room.
  void receive(const lending::Offer& offer, const std::stop_token& stop,
               std::function<void(const lending::Orders&)> answer);
  /// Ignores a report on an order that is no longer that lender's.
  void receive(lending::Report report);

  /// Has a lender carry out the order, and another if that one goes away. Blocks. Throws the lender's Error;
  /// `no_device` if nobody offers the device, and `unavailable` if the last one to do so went away.
  lending::Outcome run(lending::Order order, const JobControl& control);

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Lender {
    std::string host;
    std::vector<const DeviceInfo*> devices;
    int64_t offers = 0;
    Clock::time_point gone_at;
  };

  struct Assignment {
    lending::Order order;
    std::string lender;
    int deliveries = 0;
    std::vector<Trial> trials;  ///< Not yet passed to JobControl::on_trial.
    lending::Outcome outcome;
  };

  // The callers of all below hold the lock.
  const DeviceInfo* track(DeviceInfo device);
  lending::Orders orders_for(const lending::Offer& offer);
  bool is_present(const std::string& lender) const;
  bool assign(Assignment& assignment);
  lending::Outcome await(Assignment& assignment, const JobControl& control, Lock& lock);

  Options options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Watchers watchers_;
  std::deque<DeviceInfo> devices_;
  std::map<std::string, Lender> lenders_;
  std::list<Assignment> assignments_;
};

/// A CompileService that passes the work for lent devices to the lenders, and all else to `local`.
std::unique_ptr<CompileService> borrowing_service(CompileService& local, LenderPool& lenders);

}  // namespace kernmill::daemon
