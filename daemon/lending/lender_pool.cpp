#include "daemon/lending/lender_pool.hpp"

#include <algorithm>
#include <utility>

#include "cache/job_table.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr std::string_view kLentPrefix = "lent:";
constexpr size_t kIdDigits = 8;
constexpr size_t kMaxDevices = 256;
constexpr size_t kMaxLenders = 1024;
/// Work that brings down each machine that it is given to must not go round them all.
constexpr int kMaxLendersTried = 3;
constexpr int kMaxDeliveries = 3;
constexpr std::chrono::milliseconds kPollPeriod{100};

/// Beside a search's budget. A lender's own workers give up sooner.
constexpr std::chrono::hours kLongestOrder{1};

bool has_ended(const lending::Outcome& outcome) { return !std::holds_alternative<std::monostate>(outcome); }

}  // namespace

bool is_lent(const DeviceInfo& device) { return device.id.starts_with(kLentPrefix); }

LenderPool::LenderPool(TaskPool& io_pool, Options options) : options_(options), watchers_(io_pool) {}

std::vector<LenderPool::Lent> LenderPool::devices() const {
  const Lock lock(mutex_);
  std::vector<Lent> all;
  for (const DeviceInfo& device : devices_) {
    Lent& lent = all.emplace_back(Lent{&device});
    for (const auto& [id, lender] : lenders_) {
      if (std::ranges::count(lender.devices, &device) > 0 && is_present(id))
        lent.hosts.push_back(lender.host);
    }
  }
  return all;
}

const DeviceInfo* LenderPool::track(DeviceInfo device) {
  const std::string fingerprint = device.fingerprint();
  const auto known = std::ranges::find(devices_, fingerprint, &DeviceInfo::fingerprint);
  if (known != devices_.end()) return &*known;
  if (devices_.size() == kMaxDevices) {
    throw Error(ErrorCode::unavailable,
                fmt::format("this hub knows {} kinds of device already", kMaxDevices));
  }
  device.id = std::string(kLentPrefix) + fingerprint.substr(0, kIdDigits);
  device.uuid.clear();
  return &devices_.emplace_back(std::move(device));
}

void LenderPool::receive(const lending::Offer& offer, const std::stop_token& stop,
                         std::function<void(const lending::Orders&)> answer) {
  const Lock lock(mutex_);
  const auto now = Clock::now();
  std::erase_if(lenders_, [&](const auto& named) { return named.second.gone_at <= now; });
  if (!lenders_.contains(offer.lender)) {
    if (lenders_.size() == kMaxLenders) throw Error(ErrorCode::unavailable, "this hub has too many lenders");
    Lender newcomer{.host = offer.host};
    for (const DeviceInfo& device : offer.devices) newcomer.devices.push_back(track(device));
    lenders_.emplace(offer.lender, std::move(newcomer));
    log::info("{} lends its devices", offer.host);
  }
  Lender& lender = lenders_.at(offer.lender);
  lender.gone_at = now + options_.hold + options_.lease;

  // An offer that is still held has been given up on, and must not be sent any orders.
  watchers_.notify(offer.lender);
  watchers_.watch(
      offer.lender, stop, [this, offer, stop, now, turn = ++lender.offers, answer = std::move(answer)] {
        Lock woken(mutex_);
        const auto found = lenders_.find(offer.lender);
        const bool is_latest = found != lenders_.end() && found->second.offers == turn;
        const bool hung_up = stop.stop_requested() && Clock::now() < now + options_.hold / 10 * 9;
        if (is_latest) found->second.gone_at = Clock::now() + (hung_up ? options_.grace : options_.lease);
        const lending::Orders orders = is_latest && !hung_up ? orders_for(offer) : lending::Orders();
        woken.unlock();
        answer(orders);
      });

  std::set<std::string> wanted;
  for (const Assignment& assignment : assignments_) {
    if (assignment.lender == offer.lender && !has_ended(assignment.outcome))
      wanted.insert(assignment.order.id);
  }
  if (wanted != offer.running) watchers_.notify(offer.lender);
}

lending::Orders LenderPool::orders_for(const lending::Offer& offer) {
  lending::Orders orders{.stop = offer.running};
  for (Assignment& assignment : assignments_) {
    if (assignment.lender != offer.lender || has_ended(assignment.outcome)) continue;
    if (orders.stop.erase(assignment.order.id) > 0) continue;
    if (++assignment.deliveries <= kMaxDeliveries) {
      orders.start.push_back(assignment.order);
      continue;
    }
    assignment.outcome =
        Error(ErrorCode::unavailable,
              fmt::format("the lender {} was given this work {} times, and returned no result; "
                          "its log says why",
                          offer.host, kMaxDeliveries));
    changed_.notify_all();
  }
  return orders;
}

void LenderPool::receive(lending::Report report) {
  const Lock lock(mutex_);
  const auto assignment = std::ranges::find_if(assignments_, [&](const Assignment& one) {
    return one.order.id == report.order && one.lender == report.lender && !has_ended(one.outcome);
  });
  if (assignment == assignments_.end()) return;
  std::ranges::move(report.trials, std::back_inserter(assignment->trials));
  assignment->outcome = std::move(report.outcome);
  changed_.notify_all();
}

bool LenderPool::is_present(const std::string& lender) const {
  const auto found = lenders_.find(lender);
  return found != lenders_.end() && Clock::now() < found->second.gone_at;
}

/// Gives it to the lender with the least work. False if there is none.
bool LenderPool::assign(Assignment& assignment) {
  const auto is_wanted = [&](const DeviceInfo* device) {
    return device->id == assignment.order.target.device.id;
  };
  const auto load = [&](const std::string& id) {
    return std::ranges::count(assignments_, id, &Assignment::lender);
  };
  std::vector<std::string> able;
  for (const auto& [id, lender] : lenders_) {
    if (is_present(id) && std::ranges::any_of(lender.devices, is_wanted)) able.push_back(id);
  }
  if (able.empty()) return false;
  assignment.lender = *std::ranges::min_element(able, {}, load);
  assignment.deliveries = 0;
  watchers_.notify(assignment.lender);
  return true;
}

lending::Outcome LenderPool::run(lending::Order order, const JobControl& control) {
  order.id = cache::random_id();
  Lock lock(mutex_);
  const auto assignment = assignments_.insert(assignments_.end(), {std::move(order)});
  lending::Outcome outcome = await(*assignment, control, lock);
  if (!has_ended(assignment->outcome)) watchers_.notify(assignment->lender);
  assignments_.erase(assignment);
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return outcome;
}

lending::Outcome LenderPool::await(Assignment& assignment, const JobControl& control, Lock& lock) {
  const DeviceInfo& device = assignment.order.target.device;
  const auto has_update = [&] { return !assignment.trials.empty() || has_ended(assignment.outcome); };
  const auto deadline =
      Clock::now() + kLongestOrder + std::chrono::duration<double>(3 * assignment.order.budget_s);
  std::string host;
  for (int tried = 0; tried < kMaxLendersTried && assign(assignment); ++tried) {
    host = lenders_.at(assignment.lender).host;
    while (has_update() || is_present(assignment.lender)) {
      if (control.stop.stop_requested()) return Error(ErrorCode::cancelled, "the work was cancelled");
      if (Clock::now() > deadline)
        return Error(ErrorCode::unavailable, fmt::format("the lender {} never finished its work", host));
      if (const std::vector<Trial> trials = std::exchange(assignment.trials, {}); !trials.empty()) {
        lock.unlock();
        if (control.on_trial) std::ranges::for_each(trials, control.on_trial);
        lock.lock();
      } else if (has_ended(assignment.outcome)) {
        return assignment.outcome;
      } else {
        changed_.wait_for(lock, control.stop, kPollPeriod, has_update);
      }
    }
    log::warning("the lender {} went away while it worked on {}", host,
                 label_of(assignment.order.target.workload));
  }
  if (host.empty()) {
    return Error(
        ErrorCode::no_device,
        fmt::format("the lender of {} ({}) has gone away; start a daemon with --lend on such a machine",
                    device.id, device.name),
        "/device");
  }
  return Error(
      ErrorCode::unavailable,
      fmt::format("the lender {} went away in the middle of the work, and no other took it over on {} ({})",
                  host, device.id, device.name));
}

}  // namespace kernmill::daemon
