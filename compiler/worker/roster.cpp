#include "compiler/worker/roster.hpp"

#include <algorithm>

namespace kernmill::worker {
namespace {

using Clock = std::chrono::steady_clock;

/// Compilers leak, and drivers' caches only grow.
constexpr int kMaxRequests = 2000;
/// Those for trials each hold a context on their device, and those for builds a compiler.
constexpr int kMaxIdleTrialTenants = 2;
constexpr int kSpareBuildTenants = 3;

}  // namespace

Roster::Roster(WorkerPool::Options options)
    : options_(std::move(options)), janitor_([this](const std::stop_token& stop) { retire_idle(stop); }) {}

Roster::Lease Roster::take(const Duty& duty, const std::string& tenant) {
  std::unique_lock lock(mutex_);
  for (Member& member : members_) {
    const bool suits = member.duty == duty && (member.tenant == tenant || member.tenant.empty());
    if (member.busy || !suits || !member.process->usable()) continue;
    member.busy = true;
    member.tenant = tenant;
    return lease(member);
  }
  lock.unlock();
  return take_new(duty, tenant);
}

Roster::Lease Roster::take_new(const Duty& duty, const std::string& tenant) {
  std::unique_lock lock(mutex_);
  Member& member = members_.emplace_front(Member{duty, tenant});
  lock.unlock();
  return start(member);
}

Roster::Lease Roster::take_first(const Duty& duty) {
  std::unique_lock lock(mutex_);
  if (std::ranges::count(members_, duty, &Member::duty) > 0) return nullptr;
  Member& member = members_.emplace_front(Member{duty});
  lock.unlock();
  return start(member);
}

int Roster::trial_workers(const std::string& device) const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(std::ranges::count_if(members_, [&](const Member& member) {
    return member.duty.kind == Duty::Kind::trial && member.duty.device.ends_with(device);
  }));
}

Roster::Lease Roster::start(Member& member) {
  Lease held = lease(member);
  member.process = std::make_unique<WorkerProcess>(options_.program, options_.folder, member.duty.priority);
  member.process->limit_stalls(options_.stall_timeout);
  return held;
}

Roster::Lease Roster::lease(Member& member) {
  return {&member, [this](Member* held) { give_back(*held); }};
}

void Roster::give_back(Member& member) {
  const bool keep = member.process && member.process->usable() && member.requests < kMaxRequests;
  std::list<Member> retired;  // Ended after the lock is released, since that can take a while.
  const std::scoped_lock lock(mutex_);
  const auto place = std::ranges::find_if(members_, [&](const Member& other) { return &other == &member; });
  member.busy = false;
  member.idle_since = Clock::now();
  std::list<Member>& target = keep ? members_ : retired;
  target.splice(target.begin(), members_, place);
  const Duty::Kind kind = member.duty.kind;
  int room = kind == Duty::Kind::trial ? kMaxIdleTrialTenants : options_.cores + kSpareBuildTenants;
  for (auto next = members_.begin(); next != members_.end();) {
    const auto other = next++;
    if (!other->busy && other->duty.kind == kind && !other->tenant.empty() && --room < 0)
      retired.splice(retired.end(), members_, other);
  }
}

void Roster::retire_idle(const std::stop_token& stop) {
  const auto interval = std::clamp<Clock::duration>(options_.idle_timeout / 4, std::chrono::milliseconds(100),
                                                    std::chrono::seconds(5));
  while (!stop.stop_requested()) {
    std::list<Member> retired;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, interval, [] { return false; });
    for (auto next = members_.begin(); next != members_.end();) {
      const auto member = next++;
      if (member->busy) continue;
      const bool is_usable = member->process->usable();
      if (!is_usable)
        options_.warn("an idle worker was stopped, killed or left without a disk, and is given up");
      if (!is_usable || Clock::now() - member->idle_since >= options_.idle_timeout)
        retired.splice(retired.end(), members_, member);
    }
  }
}

}  // namespace kernmill::worker
