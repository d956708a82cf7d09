#include "daemon/lending/lender.hpp"

#include <unistd.h>

#include <array>
#include <condition_variable>
#include <utility>

#include "cache/archive.hpp"
#include "cache/job_table.hpp"
#include "cache/remote.hpp"
#include "cache/upstream_options.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

/// More than the misses that a hub compiles at once, so that none waits behind a tune.
constexpr size_t kMaxConcurrentOrders = 64;
constexpr auto kTimeout = 30s;
constexpr auto kShortestPause = 250ms;
constexpr auto kLongestPause = 4000ms;
/// A search does not wait for the network after each of its trials.
constexpr auto kReportPeriod = 250ms;

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

Lender::Lender(const std::string& hub_url, const cache::Keyring& keyring, const Devices& devices,
               CompileService& compile_service)
    : hub_(cache::hub_options(hub_url)),
      keyring_(keyring),
      devices_(devices),
      compile_service_(compile_service),
      id_(cache::random_id()),
      order_pool_(kMaxConcurrentOrders) {
  if (devices.all().empty())
    throw Error(ErrorCode::no_device, "there is nothing to --lend. " + devices.describe());
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

Lender::~Lender() {
  thread_ = {};
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, source] : running_) source.request_stop();
  }
  order_pool_.finish();
}

void Lender::work(const std::stop_token& stop) {
  std::string trouble;
  auto pause = kShortestPause;
  while (!stop.stop_requested()) {
    try {
      offer_once(stop);
      if (!std::exchange(trouble, "").empty()) log::info("{} takes this machine's devices", hub_.base_url());
      pause = kShortestPause;
    } catch (const std::exception& error) {
      if (trouble.empty() && !stop.stop_requested()) {
        log::warning("cannot lend to {} for now: {}", hub_.base_url(), error.what());
      }
      trouble = error.what();
      std::unique_lock lock(mutex_);
      std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
      pause = std::min(2 * pause, kLongestPause);
    }
  }
}

void Lender::offer_once(const std::stop_token& stop) {
  lending::Offer offer{id_, host_name(), devices_.all()};
  std::unique_lock lock(mutex_);
  for (const auto& [id, source] : running_) offer.running.insert(id);
  lock.unlock();
  lending::Orders orders =
      lending::unpack_orders(post("/v1/lending/offers", pack(offer, keyring_), stop), keyring_);
  lock.lock();
  for (const std::string& id : orders.stop) {
    if (auto stopped = running_.extract(id)) stopped.mapped().request_stop();
  }
  for (lending::Order& order : orders.start) {
    const auto [running, is_new] = running_.try_emplace(order.id);
    if (!is_new) continue;
    order_pool_.post(
        [this, order = std::move(order), token = running->second.get_token()] { carry_out(order, token); });
  }
}

void Lender::carry_out(const lending::Order& order, const std::stop_token& stop) {
  lending::Report report{.lender = id_, .order = order.id};
  Time::time_point report_at;
  const auto on_trial = [&](const Trial& trial) {
    report.trials.push_back(trial);
    if (order.kind != lending::Order::Kind::tune || Time::now() < report_at) return;
    if (send(report, stop)) report.trials.clear();
    report_at = Time::now() + kReportPeriod;
  };
  lending::Outcome outcome =
      outcome_of(order, {.stop = stop, .on_trial = on_trial, .cold_inputs = order.cold_inputs});
  report.outcome = std::move(outcome);
  // If this is lost, the hub sees from the next offer that the order is not running, and gives it again.
  if (!stop.stop_requested()) send(report, stop);
  const std::scoped_lock lock(mutex_);
  if (!stop.stop_requested()) running_.erase(order.id);
}

lending::Outcome Lender::outcome_of(const lending::Order& order, const JobControl& control) {
  try {
    const DeviceInfo* device = devices_.with_fingerprint(order.target.device.fingerprint());
    if (device == nullptr) return Error(ErrorCode::no_device, "the lender has no such device");
    Target target = order.target;
    target.device = *device;
    log::info("working on {} on {} for the hub", label_of(target.workload), device->id);
    switch (order.kind) {
      case lending::Order::Kind::first_answer:
        return compile_service_.first_answer(target, order.artifacts, control);
      case lending::Order::Kind::tune:
        return compile_service_.tune(target, order.artifacts.front(), order.seeds,
                                     std::chrono::duration<double>(order.budget_s), control);
      case lending::Order::Kind::revalidate:
        return compile_service_.revalidate(target, order.artifacts.front(), control);
    }
    throw std::logic_error("an unknown kind of order");
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(ErrorCode::unavailable, fmt::format("a bug in the lender's Kernmill: {}", error.what()));
  }
}

bool Lender::send(const lending::Report& report, const std::stop_token& stop) {
  try {
    post("/v1/lending/reports", pack(report, keyring_), stop);
    return true;
  } catch (const std::exception& error) {
    if (!stop.stop_requested()) log::warning("cannot report to {}: {}", hub_.base_url(), error.what());
    return false;
  }
}

std::string Lender::post(std::string path, const std::string& body, const std::stop_token& stop) {
  cache::HttpClient::Reply reply = hub_.send({.method = "POST",
                                              .path = std::move(path),
                                              .body = body,
                                              .max_reply_bytes = cache::Archive::kMaxPackedBytes},
                                             {Time::now() + kTimeout, stop});
  if (reply.status != 200 && reply.status != 204) throw cache::error_in(reply);
  return std::move(reply.body);
}

}  // namespace kernmill::daemon
