#include "daemon/util/watchers.hpp"

#include <optional>
#include <vector>

namespace kernmill::daemon {

struct Watchers::Watcher {
  std::function<void()> wake;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;
};

void Watchers::watch(const std::string& topic, const std::stop_token& stop, std::function<void()> wake) {
  const auto watcher = std::make_shared<Watcher>();
  watcher->wake = std::move(wake);
  {
    const std::scoped_lock lock(mutex_);
    watchers_.emplace(topic, watcher);
  }
  watcher->on_stop.emplace(stop, [this, topic, self = watcher.get()] { release(topic, self); });
}

void Watchers::notify(std::string_view topic) { release(topic, nullptr); }

void Watchers::release(std::string_view topic, const Watcher* only) {
  // A watcher must not die under the lock: that waits for its stop callback, which may be waiting for the
  // lock.
  std::vector<std::shared_ptr<Watcher>> woken;
  {
    const std::scoped_lock lock(mutex_);
    auto [at, end] = watchers_.equal_range(topic);
    while (at != end) {
      if (only && at->second.get() != only) {
        ++at;
      } else {
        woken.push_back(std::move(at->second));
        at = watchers_.erase(at);
      }
    }
  }
  for (auto& watcher : woken) pool_.post([kept = std::move(watcher)] { kept->wake(); });
}

}  // namespace kernmill::daemon
