#include "compiler/worker/confine/call_filter.hpp"

#include <seccomp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace kernmill::worker {
namespace {

constexpr uint32_t kDenial = SCMP_ACT_ERRNO(EPERM);

void check(int result, const std::string& what) {
  if (result < 0) throw std::system_error(-result, std::generic_category(), "seccomp cannot " + what);
}

/// Calls that a packaged libseccomp may not know yet. Since Linux 5.1, a new call has the same number on all
/// the architectures that have GPU drivers.
constexpr auto kRecentCalls = std::to_array<std::pair<std::string_view, int>>({
    {"fchmodat2", 452},
    {"setxattrat", 463},
    {"removexattrat", 466},
    {"file_setattr", 469},
});

/// Negative for a call that only other architectures have.
int number_of(const char* call) {
  const int number = seccomp_syscall_resolve_name(call);
  if (number != __NR_SCMP_ERROR) return number;
  const auto* recent = std::ranges::find(kRecentCalls, call, &std::pair<std::string_view, int>::first);
  check(recent != kRecentCalls.end() ? 0 : -ENOSYS, "find the call " + std::string(call));
  return recent->second;
}

}  // namespace

bool has_seccomp() {
  constexpr unsigned kLevelWithKillProcess = 3;
  return seccomp_api_get() >= kLevelWithKillProcess;
}

CallFilter::CallFilter() : filter_(seccomp_init(SCMP_ACT_ALLOW), seccomp_release) {
  check(filter_ ? 0 : -ENOMEM, "make a filter");
  check(seccomp_attr_set(filter_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "refuse other ABIs");
  check(seccomp_attr_set(filter_.get(), SCMP_FLTATR_CTL_TSYNC, 1), "bind all threads");
}

void CallFilter::deny(std::initializer_list<const char*> calls) {
  for (const char* call : calls) {
    const int number = number_of(call);
    if (number >= 0)
      check(seccomp_rule_add_array(filter_.get(), kDenial, number, 0, nullptr), "deny " + std::string(call));
  }
}

void CallFilter::deny_unless(const char* call, uint64_t first_argument) {
  const scmp_arg_cmp differs{.arg = 0, .op = SCMP_CMP_NE, .datum_a = first_argument};
  check(seccomp_rule_add_array(filter_.get(), kDenial, number_of(call), 1, &differs),
        "deny " + std::string(call));
}

void CallFilter::enforce() { check(seccomp_load(filter_.get()), "load a filter"); }

}  // namespace kernmill::worker
