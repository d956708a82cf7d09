#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kernmill::daemon {

/// Runs blocking tasks in the order given, on threads that start when they are first needed. Thread-safe.
class TaskPool {
 public:
  explicit TaskPool(size_t max_threads) : max_threads_(max_threads) {}
  ~TaskPool() { finish(); }
  TaskPool(const TaskPool&) = delete;
  TaskPool& operator=(const TaskPool&) = delete;

  /// The task never runs inside this call, so the caller may hold locks. It must not throw.
  void post(std::function<void()> task);
  /// Whether a task that is posted now would have to wait for a thread.
  bool is_full() const;
  /// Runs what has been posted, and what that posts, and joins the threads. Later tasks are dropped.
  void finish();

 private:
  void work();

  size_t max_threads_;
  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
  size_t alive_ = 0;
  size_t idle_ = 0;
  size_t running_ = 0;
  bool finished_ = false;
};

}  // namespace kernmill::daemon
