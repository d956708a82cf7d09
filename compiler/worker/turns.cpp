#include "compiler/worker/turns.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace kernmill::worker {
namespace {

using Clock = std::chrono::steady_clock;

/// Each turn that is passed keeps its worker, and that worker's memory.
constexpr int kMaxPassed = 3;

bool is_build(const Turns::Claim& claim) { return claim.device.empty(); }

bool keeps_builds_out(const Turns::Claim& claim) {
  return claim.is_cpu && claim.urgency == Urgency::background;
}

bool exclude_each_other(const Turns::Claim& a, const Turns::Claim& b) {
  if (is_build(a) || is_build(b)) return keeps_builds_out(a) || keeps_builds_out(b);
  return a.device == b.device;
}

}  // namespace

Turns::Turn::Turn(Turns& turns, Claim claim, const std::stop_token& stop)
    : turns_(turns), claim_(std::move(claim)) {
  std::unique_lock lock(turns.mutex_);
  const auto less_urgent = [this](const Turn* other) { return other->claim_.urgency > claim_.urgency; };
  turns.turns_.insert(std::ranges::find_if(turns.turns_, less_urgent), this);
  while (!stop.stop_requested()) {
    // Nothing gives notice when another turn has lasted too long.
    if (!turns.changed_.wait_for(lock, stop, turns.patience_ / 4, [this] { return turns_.may_start(*this); }))
      continue;
    started_at_ = Clock::now();
    return;
  }
  turns.turns_.remove(this);
  turns.changed_.notify_all();
  throw Error(ErrorCode::cancelled, "the work was cancelled");
}

Turns::Turn::~Turn() {
  const std::scoped_lock lock(turns_.mutex_);
  turns_.turns_.remove(this);
  turns_.changed_.notify_all();
}

size_t Turns::size() const {
  const std::scoped_lock lock(mutex_);
  return turns_.size();
}

bool Turns::may_start(const Turn& turn) const {
  const Clock::time_point long_ago = Clock::now() - patience_;
  int passes = turn.claim_.urgency == Urgency::foreground ? kMaxPassed : 0;
  int foreground_builds = 0;
  int background_builds = 0;
  bool ahead = true;
  for (const Turn* other : turns_) {
    if (other == &turn) ahead = false;
    if ((!ahead && !other->started_at_) || other->claim_.priority > turn.claim_.priority) continue;
    const bool excludes = exclude_each_other(turn.claim_, other->claim_);
    if (!excludes && !(is_build(turn.claim_) && is_build(other->claim_))) continue;
    if (other->started_at_ && *other->started_at_ <= long_ago && passes-- > 0) continue;
    if (excludes) return false;
    ++(other->claim_.urgency == Urgency::foreground ? foreground_builds : background_builds);
  }
  if (!is_build(turn.claim_)) return true;
  // A client's build shares a core with a background one sooner than wait for it.
  if (turn.claim_.urgency == Urgency::foreground) return foreground_builds < cores_;
  return background_builds < background_cores_ && foreground_builds + background_builds < cores_;
}

std::string physical_device(const DeviceInfo& device) {
  if (device.is_cpu) return "cpu";
  return device.uuid.empty() ? device.id : device.uuid;
}

}  // namespace kernmill::worker
