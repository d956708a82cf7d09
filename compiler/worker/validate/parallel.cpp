#include "compiler/worker/validate/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace kernmill::worker {
namespace {

/// Threads that wait for work. Starting them for each call would take as long as the work does.
class Team {
 public:
  Team() {
    for (int i = 1; i < parallel_threads(); ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { help(stop); });
    }
  }

  /// Runs `work` here and on every thread that wakes before it is done. False if the team is taken.
  bool share(const std::function<void()>& work) {
    if (taken_.exchange(true)) return false;
    std::unique_lock lock(mutex_);
    work_ = &work;
    ++round_;
    lock.unlock();
    posted_.notify_all();
    work();
    lock.lock();
    work_ = nullptr;
    finished_.wait(lock, [this] { return helping_ == 0; });
    taken_ = false;
    return true;
  }

 private:
  void help(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (uint64_t done = 0; posted_.wait(lock, stop, [&] { return work_ != nullptr && round_ != done; });) {
      done = round_;
      const std::function<void()>& work = *work_;
      ++helping_;
      lock.unlock();
      work();
      lock.lock();
      if (--helping_ == 0) finished_.notify_one();
    }
  }

  std::atomic<bool> taken_ = false;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  uint64_t round_ = 0;
  int helping_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace

int parallel_threads() {
  static const int kThreads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, 16);
  return kThreads;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  static Team team;
  std::atomic<int64_t> next = 0;
  const std::function<void()> work = [&] {
    for (int64_t i = next++; i < count; i = next++) task(i);
  };
  if (count < 2 || !team.share(work)) work();
}

}  // namespace kernmill::worker
