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

#include "daemon/lending_messages.hpp"
#include "daemon/watchers.hpp"

namespace kernmill::daemon {

/// Whether the device is another machine's.
bool is_lent(const DeviceInfo& device);

/// A hub's side of lending: the machines that offer it their devices, and the work that they have in hand.
/// Devices with one fingerprint are one lent device, whoever offers them. Thread-safe.
class Lenders {
 public:
  struct Options {
    std::chrono::milliseconds hold{5000};     ///< The longest that an offer waits for orders.
    std::chrono::milliseconds lease{15'000};  ///< How soon after its answer the next one must come...
    std::chrono::milliseconds grace{1500};    ///< ...or how soon after the lender has hung up.
  };

  struct Lent {
    const DeviceInfo* device = nullptr;  ///< Lasts as long as the Lenders.
    std::vector<std::string> hosts;      ///< Empty if nobody offers it any more.
  };

  Lenders(TaskPool& errands, Options options);

  std::vector<Lent> devices() const;
  std::chrono::milliseconds hold() const { return options_.hold; }

  /// Calls `answer` from the errand pool once there are orders for the lender, or `stop` is requested: that
  /// must be after hold(), or else when the lender hangs up. Throws Error(unavailable) if there is no room.
  void hear(const lending::Offer& offer, const std::stop_token& stop,
            std::function<void(const lending::Orders&)> answer);
  /// Ignores a report on an order that is no longer that lender's.
  void hear(lending::Report report);

  /// Has a lender carry out the order, and another if that one goes away. Blocks. Throws the lender's Error;
  /// `no_device` if nobody offers the device, and `unavailable` if the last one to do so went away.
  lending::Outcome run(lending::Order order, const Oversight& oversight);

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
    std::vector<Trial> trials;  ///< That the oversight has yet to hear of.
    lending::Outcome outcome;
  };

  // The callers of all below hold the lock.
  const DeviceInfo* enrol(DeviceInfo device);
  lending::Orders orders_for(const lending::Offer& offer);
  bool is_present(const std::string& lender) const;
  bool assign(Assignment& assignment);
  lending::Outcome await(Assignment& assignment, const Oversight& oversight, Lock& lock);

  Options options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Watchers watchers_;
  std::deque<DeviceInfo> devices_;
  std::map<std::string, Lender> lenders_;
  std::list<Assignment> assignments_;
};

/// A Workshop that passes the work for lent devices to the lenders, and all else to `local`.
std::unique_ptr<Workshop> borrowing_workshop(Workshop& local, Lenders& lenders);

}  // namespace kernmill::daemon
