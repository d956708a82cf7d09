#include "compiler/worker/turns.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace kernmill {
namespace {

bool is_build(const Turns::Claim& claim) { return claim.device.empty(); }

bool exclude_each_other(const Turns::Claim& a, const Turns::Claim& b) {
  if (is_build(a) || is_build(b)) return a.is_cpu || b.is_cpu;
  return a.device == b.device;
}

}  // namespace

Turns::Turn::Turn(Turns& turns, Claim claim, const std::stop_token& stop)
    : turns_(turns), claim_(std::move(claim)) {
  std::unique_lock lock(turns.mutex_);
  const auto less_urgent = [this](const Turn* other) { return other->claim_.urgency > claim_.urgency; };
  turns.turns_.insert(std::ranges::find_if(turns.turns_, less_urgent), this);
  const auto starts_in_order = [this] { return turns_.may_start(*this, false); };
  const auto starts_past_starved = [this] { return turns_.may_start(*this, true); };
  if (!stop.stop_requested()) {
    running_ = turns.changed_.wait_for(lock, stop, turns.patience_, starts_in_order);
    if (!running_) running_ = turns.changed_.wait(lock, stop, starts_past_starved);
  }
  if (running_) return;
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

bool Turns::may_start(const Turn& turn, bool out_of_patience) const {
  int foreground_builds = 0;
  int background_builds = 0;
  bool ahead = true;
  for (const Turn* other : turns_) {
    if (other == &turn) ahead = false;
    if (other == &turn || (!ahead && !other->running_)) continue;
    if (out_of_patience && other->claim_.priority > turn.claim_.priority) continue;
    if (exclude_each_other(turn.claim_, other->claim_)) return false;
    if (is_build(other->claim_))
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

}  // namespace kernmill
