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

  /// Runs `work`, which returns once it finds nothing left to start, here and on every thread that is free.
  void share(const std::function<void()>& work) {
    Job job{work};
    std::unique_lock lock(mutex_);
    open_.push_back(&job);
    lock.unlock();
    posted_.notify_all();
    work();
    lock.lock();
    std::erase(open_, &job);
    finished_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  struct Job {
    const std::function<void()>& work;
    int helpers = 0;
  };

  void help(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [this] { return !open_.empty(); })) {
      Job& job = *open_.front();
      ++job.helpers;
      lock.unlock();
      job.work();
      lock.lock();
      std::erase(open_, &job);
      if (--job.helpers == 0) finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable finished_;
  std::vector<Job*> open_;  ///< Those that may have something left to start, the outermost first.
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
  count < 2 ? work() : team.share(work);
}

}  // namespace kernmill::worker
