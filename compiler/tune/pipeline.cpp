#include "compiler/tune/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "compiler/tune/outcomes.hpp"

namespace kernmill::compiler {

Pipeline::Pipeline(const Task& task, const Part& part, Builds& builds, Frontier frontier)
    : task_(task),
      part_(part),
      builds_(builds),
      width_(std::max(task.bench.parallel_builds(), 1)),
      frontier_(std::move(frontier)) {
  threads_.reserve(width_);
  for (size_t i = 0; i < width_; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Pipeline::~Pipeline() {
  // All at once, where the threads' own destructors would stop and await them one by one.
  for (std::jthread& thread : threads_) thread.request_stop();
}

std::optional<Builds::Result> Pipeline::take(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, task_.stop, deadline,
                      [this] { return error_ || !ready_.empty() || (building_ == 0 && !has_next()); });
  if (error_) std::rethrow_exception(error_);
  if (ready_.empty()) return std::nullopt;
  Builds::Result result = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return result;
}

void Pipeline::record(const Config& config, double time_us) {
  const std::scoped_lock lock(mutex_);
  frontier_.record(config, time_us);
  changed_.notify_all();
}

void Pipeline::narrow(int64_t block_threads) {
  const std::scoped_lock lock(mutex_);
  frontier_.narrow(block_threads);
  changed_.notify_all();
}

void Pipeline::start_refining() {
  const std::scoped_lock lock(mutex_);
  phase_ = Frontier::Phase::refine;
}

void Pipeline::wind_down() {
  const std::scoped_lock lock(mutex_);
  winding_down_ = true;
}

bool Pipeline::has_next() {
  if (winding_down_ || error_) return false;
  if (!next_) next_ = frontier_.next(phase_);
  return next_.has_value();
}

std::optional<Config> Pipeline::claim(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  // Building further ahead would spend cores on guesses that the next results may overturn.
  changed_.wait(lock, stop, [this] { return ready_.size() < width_ && has_next(); });
  if (stop.stop_requested()) return std::nullopt;
  ++building_;
  return std::exchange(next_, std::nullopt);
}

Builds::Result Pipeline::prepare(const Config& config, const std::stop_token& stop) const {
  const Lowered lowered = part_.space->lower(config);
  if (const auto* refusal = std::get_if<Refusal>(&lowered)) return rejection(config, *refusal);
  return builds_.make(part_.workload, std::get<Candidate>(lowered), Builds::Pace::one_at_a_time, stop);
}

void Pipeline::work(const std::stop_token& stop) {
  try {
    while (const std::optional<Config> config = claim(stop)) {
      Builds::Result result = prepare(*config, stop);
      const std::scoped_lock lock(mutex_);
      --building_;
      ready_.push_back(std::move(result));
      changed_.notify_all();
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    if (!error_) error_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace kernmill::compiler
