#include "compiler/worker/device_lock.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace kernmill::worker {
namespace {

using Clock = std::chrono::steady_clock;

/// Each holder that is bypassed keeps its worker, and that worker's memory.
constexpr int kMaxBypassed = 3;

bool is_build(const DeviceLock::Request& request) { return request.device.empty(); }

bool keeps_builds_out(const DeviceLock::Request& request) {
  return request.is_cpu && request.urgency == Urgency::background;
}

bool exclude_each_other(const DeviceLock::Request& a, const DeviceLock::Request& b) {
  if (is_build(a) || is_build(b)) return keeps_builds_out(a) || keeps_builds_out(b);
  return a.device == b.device;
}

}  // namespace

DeviceLock::Guard::Guard(DeviceLock& device_lock, Request request, const std::stop_token& stop)
    : device_lock_(device_lock), request_(std::move(request)) {
  std::unique_lock lock(device_lock.mutex_);
  const auto less_urgent = [this](const Guard* other) { return other->request_.urgency > request_.urgency; };
  device_lock.queue_.insert(std::ranges::find_if(device_lock.queue_, less_urgent), this);
  while (!stop.stop_requested()) {
    // Nothing gives notice when another holder has had the lock too long.
    if (!device_lock.changed_.wait_for(lock, stop, device_lock.max_hold_ / 4,
                                       [this] { return device_lock_.may_start(*this); }))
      continue;
    started_at_ = Clock::now();
    return;
  }
  device_lock.queue_.remove(this);
  device_lock.changed_.notify_all();
  throw Error(ErrorCode::cancelled, "the work was cancelled");
}

DeviceLock::Guard::~Guard() {
  const std::scoped_lock lock(device_lock_.mutex_);
  device_lock_.queue_.remove(this);
  device_lock_.changed_.notify_all();
}

size_t DeviceLock::size() const {
  const std::scoped_lock lock(mutex_);
  return queue_.size();
}

bool DeviceLock::may_start(const Guard& guard) const {
  const Clock::time_point long_ago = Clock::now() - max_hold_;
  int bypasses = guard.request_.urgency == Urgency::foreground ? kMaxBypassed : 0;
  int foreground_builds = 0;
  int background_builds = 0;
  bool ahead = true;
  for (const Guard* other : queue_) {
    if (other == &guard) ahead = false;
    if ((!ahead && !other->started_at_) || other->request_.priority > guard.request_.priority) continue;
    const bool excludes = exclude_each_other(guard.request_, other->request_);
    if (!excludes && !(is_build(guard.request_) && is_build(other->request_))) continue;
    if (other->started_at_ && *other->started_at_ <= long_ago && bypasses-- > 0) continue;
    if (excludes) return false;
    ++(other->request_.urgency == Urgency::foreground ? foreground_builds : background_builds);
  }
  if (!is_build(guard.request_)) return true;
  // A client's build shares a core with a background one sooner than wait for it.
  if (guard.request_.urgency == Urgency::foreground) return foreground_builds < cores_;
  return background_builds < background_cores_ && foreground_builds + background_builds < cores_;
}

std::string physical_device(const DeviceInfo& device) {
  if (device.is_cpu) return "cpu";
  return device.uuid.empty() ? device.id : device.uuid;
}

}  // namespace kernmill::worker
