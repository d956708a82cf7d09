// tests/end_to_end/test_confinement.py has what a confined kernel cannot do.

#include "compiler/worker/confine/confine.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>

#include <gmock/gmock.h>

#include "compiler/worker/confine/call_filter.hpp"

namespace kernmill::worker {
namespace {

void require(bool works, const char* deed) {
  if (works) return;
  std::perror(deed);
  _exit(1);
}

void start_as_nvidias_driver_does() {
  const std::string name = "/proc/self/task/" + std::to_string(gettid()) + "/comm";
  require(open(name.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644) >= 0, "name a thread");
  for (const char* path : {"/dev", "/proc/self/maps", "/proc/devices", "/sys/devices/system/cpu/online"})
    require(open(path, O_RDONLY) >= 0, path);
  require(memfd_create("memory", 0) >= 0, "make a file in memory");
  const int server = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un any_name{.sun_family = AF_UNIX};
  require(bind(server, reinterpret_cast<const sockaddr*>(&any_name), sizeof any_name.sun_family) == 0 &&
              listen(server, 1) == 0,
          "listen on a Unix socket");
}

TEST(ConfinementDeathTest, LeavesAGpusDriverWhatItNeedsButNoNetwork) {
  const DeviceInfo gpu{.backend = Backend::cuda, .compute_capability = 90};
  if (const std::string obstacle = obstacle_to_confinement(gpu); !obstacle.empty()) GTEST_SKIP() << obstacle;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto live_confined = [&] {
    require(chdir(testing::TempDir().c_str()) == 0, "enter a folder");
    confine(gpu, WorkerRole::launches, {});
    std::thread(start_as_nvidias_driver_does).join();
    require(socket(AF_INET, SOCK_STREAM, 0) < 0, "have no network");
    _exit(0);
  };
  EXPECT_EXIT(live_confined(), testing::ExitedWithCode(0), "");
}

TEST(ConfinementDeathTest, DeniesTheNewestCallsThatChangeAFilesAttributes) {
  if (!has_seccomp()) GTEST_SKIP() << "Linux here has no seccomp";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto live_confined = [] {
    confine_native_code();
    // fchmodat2, setxattrat, removexattrat and file_setattr. Unfiltered, they would fail for another reason.
    for (const long call : {452, 463, 466, 469})
      require(syscall(call, -1, 0, 0, 0, 0, 0) < 0 && errno == EPERM, "be denied");
    _exit(0);
  };
  EXPECT_EXIT(live_confined(), testing::ExitedWithCode(0), "");
}

TEST(CallFilter, RefusesANameThatItCannotLookUp) {
  EXPECT_THAT([] { CallFilter().deny({"no_such_call"}); },
              testing::ThrowsMessage<std::system_error>(testing::HasSubstr("no_such_call")));
}

}  // namespace
}  // namespace kernmill::worker
