#include "daemon/util/task_pool.hpp"

#include <utility>

namespace kernmill::daemon {

void TaskPool::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (finished_ && alive_ == 0) return;
  tasks_.push_back(std::move(task));
  if (!finished_ && tasks_.size() > idle_ && alive_ < max_threads_) {
    threads_.emplace_back([this] { work(); });
    ++alive_;
  }
  posted_.notify_one();
}

bool TaskPool::is_full() const {
  const std::scoped_lock lock(mutex_);
  return running_ + tasks_.size() >= max_threads_;
}

void TaskPool::finish() {
  std::vector<std::jthread> joined_on_return;
  const std::scoped_lock lock(mutex_);
  finished_ = true;
  joined_on_return.swap(threads_);
  posted_.notify_all();
}

void TaskPool::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    posted_.wait(lock, [&] { return finished_ || !tasks_.empty(); });
    --idle_;
    if (tasks_.empty()) break;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    std::exchange(task, nullptr)();  // Its captures die outside the lock too.
    lock.lock();
    --running_;
  }
  --alive_;
}

}  // namespace kernmill::daemon
