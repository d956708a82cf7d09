#include "compiler/worker/process_clock.hpp"

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;

/// A letter for each thread, as ps shows it.
std::string thread_states(pid_t pid) {
  std::string states;
  std::error_code gone;
  for (fs::directory_iterator thread(fmt::format("/proc/{}/task", pid), gone); thread != end(thread);
       thread.increment(gone)) {
    std::string stat;
    std::getline(std::ifstream(thread->path() / "stat"), stat, '\0');
    // The state follows the name, which is in parentheses and may hold anything.
    if (const size_t name_end = stat.rfind(") "); name_end != std::string::npos) states += stat[name_end + 2];
  }
  return states;
}

}  // namespace

void ProcessClock::update() {
  const auto now = std::chrono::steady_clock::now();
  if (now - updated_at_ < kPeriod / 2) return;
  const Seconds passed = std::min<Seconds>(now - std::exchange(updated_at_, now), 3 * kPeriod);
  const Seconds before = std::exchange(processor_time_, processor_time());
  const Seconds ran = std::clamp(processor_time_ - before, Seconds::zero(), passed);

  const std::string states = thread_states(pid_);
  const bool is_runnable = states.find('R') != std::string::npos;
  const bool is_held = states.find_first_of("TtD") != std::string::npos;
  used_ += is_runnable || is_held ? ran : passed;
  stalled_ = is_held && !is_runnable && ran < passed / 100 ? stalled_ + passed : Seconds::zero();
  elapsed_ += passed;
}

ProcessClock::Seconds ProcessClock::processor_time() const {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace kernmill::worker
