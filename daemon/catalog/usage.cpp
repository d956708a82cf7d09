#include "daemon/catalog/usage.hpp"

#include <algorithm>

namespace kernmill::daemon {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxItems = 20'000;
constexpr auto kMaxAge = 1h;

}  // namespace

int64_t unix_seconds() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

Usage::Usage(int64_t latest_stored)
    : stored_start_(
          std::max<int64_t>(std::chrono::system_clock::now().time_since_epoch() / 1us, latest_stored + 1)) {}

int64_t Usage::stored_form(Clock::time_point time) const {
  return stored_start_ + (time - started_at_) / 1us;
}

int64_t Usage::now() const { return stored_form(Clock::now()) / (1s / 1us); }

std::shared_ptr<LastUse> Usage::of(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return items_[key].last_use;
}

std::vector<std::string> Usage::since(Clock::time_point time) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> keys;
  for (const auto& [key, item] : items_) {
    if (item.last_use->time() > time) keys.push_back(key);
  }
  return keys;
}

bool Usage::is_due() const {
  const std::scoped_lock lock(mutex_);
  return items_.size() > kMaxItems || Clock::now() > taken_at_ + kMaxAge;
}

std::map<std::string, int64_t> Usage::take_changes() {
  const std::scoped_lock lock(mutex_);
  taken_at_ = Clock::now();
  std::map<std::string, int64_t> changes;
  for (auto next = items_.begin(); next != items_.end();) {
    auto& [key, item] = *next;
    const bool held = item.last_use.use_count() > 1;
    if (const auto time = item.last_use->time(); time != item.taken) {
      item.taken = time;
      changes[key] = stored_form(time);
    }
    next = held ? std::next(next) : items_.erase(next);
  }
  return changes;
}

}  // namespace kernmill::daemon
