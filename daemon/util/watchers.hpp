#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>

#include "daemon/util/task_pool.hpp"

namespace kernmill::daemon {

/// Callers who wait for a notification on a topic, and hold no thread meanwhile. Thread-safe. To miss none,
/// check the condition and watch() under the same lock that its writer holds to notify().
class Watchers {
 public:
  explicit Watchers(TaskPool& pool) : pool_(pool) {}

  /// Posts `wake` to the pool once: at the topic's next notify(), or when `stop` is requested.
  void watch(const std::string& topic, const std::stop_token& stop, std::function<void()> wake);
  void notify(std::string_view topic);

 private:
  struct Watcher;

  /// Wakes one watcher of the topic, or all of them if `only` is null.
  void release(std::string_view topic, const Watcher* only);

  TaskPool& pool_;
  std::mutex mutex_;
  std::multimap<std::string, std::shared_ptr<Watcher>, std::less<>> watchers_;
};

}  // namespace kernmill::daemon
