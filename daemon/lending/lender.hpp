#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "cache/http_client.hpp"
#include "daemon/devices.hpp"
#include "daemon/lending/messages.hpp"
#include "daemon/util/task_pool.hpp"

namespace kernmill::daemon {

/// Offers this machine's devices to a hub for as long as it lives, and carries out the hub's orders. It only
/// makes connections, so the hub need not be able to reach it. It keeps none of the results.
class Lender {
 public:
  /// The keyring, the devices and the compile service must outlive it. Throws Error(invalid_request) if the
  /// URL is malformed, and Error(no_device) if there is nothing to lend.
  Lender(const std::string& hub_url, const cache::Keyring& keyring, const Devices& devices,
         CompileService& compile_service);
  /// Drops the work in progress, which the hub then gives to another.
  ~Lender();
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

 private:
  void work(const std::stop_token& stop);
  void offer_once(const std::stop_token& stop);
  void carry_out(const lending::Order& order, const std::stop_token& stop);
  lending::Outcome outcome_of(const lending::Order& order, const JobControl& control);
  bool send(const lending::Report& report, const std::stop_token& stop);
  std::string post(std::string path, const std::string& body, const std::stop_token& stop);

  cache::HttpClient hub_;
  const cache::Keyring& keyring_;
  const Devices& devices_;
  CompileService& compile_service_;
  std::string id_;
  std::mutex mutex_;
  std::map<std::string, std::stop_source> running_;  ///< By their order's id.
  TaskPool order_pool_;
  std::jthread thread_;
};

}  // namespace kernmill::daemon
