#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace kernmill::daemon {

/// Immutable values by name, within a budget of bytes. Thread-safe. It evicts by second chance, which
/// unlike LRU lets readers share the lock.
template <typename Value>
class BoundedMap {
 public:
  explicit BoundedMap(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  /// Null if it is not here.
  std::shared_ptr<const Value> find(std::string_view name) const {
    const std::shared_lock lock(mutex_);
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return nullptr;
    const Item& item = *found->second;
    if (!item.used.load(std::memory_order_relaxed)) item.used.store(true, std::memory_order_relaxed);
    return item.value;
  }

  void put(std::string_view name, std::shared_ptr<const Value> value, size_t value_bytes) {
    const size_t bytes = kItemBytes + name.size() + value_bytes;
    const std::scoped_lock lock(mutex_);
    erase_locked(name);
    if (bytes > budget_bytes_) return;
    while (bytes_ + bytes > budget_bytes_) {
      if (items_.front().used.exchange(false)) {
        items_.splice(items_.end(), items_, items_.begin());
      } else {
        erase_locked(items_.front().name);
      }
    }
    const auto item = items_.emplace(items_.end(), std::string(name), std::move(value), bytes);
    by_name_.emplace(item->name, item);
    bytes_ += bytes;
  }

  void erase(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    erase_locked(name);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    by_name_.clear();
    items_.clear();
    bytes_ = 0;
  }

 private:
  static constexpr size_t kItemBytes = 192;

  struct Item {
    Item(std::string item_name, std::shared_ptr<const Value> item_value, size_t item_bytes)
        : name(std::move(item_name)), value(std::move(item_value)), bytes(item_bytes) {}

    std::string name;
    std::shared_ptr<const Value> value;
    size_t bytes;
    mutable std::atomic<bool> used = false;
  };

  void erase_locked(std::string_view name) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return;
    const auto item = found->second;
    bytes_ -= item->bytes;
    by_name_.erase(found);
    items_.erase(item);
  }

  size_t budget_bytes_;
  mutable std::shared_mutex mutex_;
  std::list<Item> items_;  ///< The next to go is first.
  std::unordered_map<std::string_view, typename std::list<Item>::iterator> by_name_;
  size_t bytes_ = 0;
};

}  // namespace kernmill::daemon
