#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace kernmill::worker {

/// Results by key, each computed once however many threads ask for it. It forgets them when it is full.
template <class Result>
class Memo {
 public:
  template <class Compute>
  std::shared_ptr<const Result> get(int64_t key, const Compute& compute) const {
    const std::shared_ptr<Entry> entry = entry_for(key);
    const std::scoped_lock lock(entry->mutex);  // call_once would make a system call for each entry.
    if (!entry->result) entry->result = compute();
    return {entry, &*entry->result};
  }

 private:
  static constexpr size_t kShards = 17;  ///< A prime, since keys often step by a power of two.
  static constexpr size_t kMostInShard = 1 << 14;

  struct Entry {
    std::mutex mutex;
    std::optional<Result> result;
  };
  struct Shard {
    std::mutex mutex;
    std::unordered_map<int64_t, std::shared_ptr<Entry>> entries;
  };

  std::shared_ptr<Entry> entry_for(int64_t key) const {
    Shard& shard = shards_[static_cast<size_t>(key) % kShards];
    const std::scoped_lock lock(shard.mutex);
    if (const auto found = shard.entries.find(key); found != shard.entries.end()) return found->second;
    if (shard.entries.size() >= kMostInShard) shard.entries.clear();
    return shard.entries[key] = std::make_shared<Entry>();
  }

  mutable std::array<Shard, kShards> shards_;
};

}  // namespace kernmill::worker
