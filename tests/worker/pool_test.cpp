// The lives of workers, and the order in which work gets the device lock.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <list>
#include <thread>

#include <gmock/gmock.h>

#include "compiler/worker/confine/confine.hpp"
#include "compiler/worker/device_lock.hpp"
#include "compiler/worker/harness_cache.hpp"
#include "compiler/worker/process.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/portable.hpp"

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 3000 && !condition(); ++i) std::this_thread::sleep_for(10ms);
  return condition();
}

auto throws(ErrorCode code) { return testing::Throws<Error>(testing::Property(&Error::code, code)); }

class Workers : public testing::Test {
 protected:
  Workers() { fs::create_directories(folder_); }
  ~Workers() override { fs::remove_all(folder_); }

  /// A pool whose workers run this shell script.
  WorkerPool::Options scripted(const std::string& script) const {
    const fs::path program = folder_ / "script";
    std::ofstream(program) << "#!/bin/sh\n" << script << "\n";
    fs::permissions(program, fs::perms::owner_all);
    return {.program = program, .folder = folder_ / "workers", .confinement = Confinement::optional};
  }

  /// Real workers that note their process ids.
  WorkerPool::Options recorded() const {
    return scripted("echo $$ >> " + (folder_ / "pids").string() + "\nexec " +
                    test_pool_options().program.string());
  }

  /// Those of them that are running.
  std::vector<pid_t> alive() const {
    std::vector<pid_t> pids;
    std::ifstream file(folder_ / "pids");
    for (pid_t pid = 0; file >> pid;) {
      std::error_code gone;
      if (!fs::read_symlink("/proc/" + std::to_string(pid) + "/exe", gone).empty()) pids.push_back(pid);
    }
    return pids;
  }

  static compiler::Build build_nothing(WorkerPool& pool, bool from_user = false,
                                       const std::stop_token& stop = {}) {
    const Source source{.kernel = "f", .text = "#error on purpose", .from_user = from_user};
    const DeviceInfo* real = find_test_device(DeviceKind::opencl_cpu);
    return pool.bench(real != nullptr ? *real : *find_test_device(DeviceKind::cuda), Urgency::foreground)
        ->build(source, stop);
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("kernmill-workers-" + std::to_string(getpid()));
};

TEST_F(Workers, ThatCrashLeaveANoteWithTheirLastWordsAndSeeNoSecrets) {
  setenv("KERNMILL_TOKEN", "secret", 1);
  setenv("POCL_DEVICES", "pthread", 0);
  const int leaked = dup2(STDIN_FILENO, 77);
  WorkerPool pool(
      scripted("env | grep -E 'KERNMILL|POCL_DEV'; [ -e /proc/$$/fd/77 ] && echo leaked; kill -SEGV $$"));
  const Inventory inventory = pool.probe();
  close(leaked);
  EXPECT_THAT(inventory.devices, testing::IsEmpty());
  ASSERT_EQ(inventory.notes.size(), 2);
  EXPECT_THAT(inventory.notes[1], AllOf(HasSubstr("Segmentation fault"), HasSubstr("POCL_DEVICES="),
                                        Not(HasSubstr("secret")), Not(HasSubstr("leaked"))));
}

TEST_F(Workers, ThatDieBeforeTheirFirstRequestStillSayWhy) {
  const WorkerPool::Options options = scripted("echo a library is missing; exit 127");
  WorkerProcess worker(options.program, options.folder);
  ASSERT_TRUE(eventually([&] { return !worker.usable(); }));
  worker.post(protocol::Probe{});
  EXPECT_THAT(std::get<WorkerProcess::Loss>(worker.await(20s, {})).message,
              HasSubstr("a library is missing"));
}

TEST_F(Workers, ThatDieBeforeAPlansFirstLaunchDoNotBlameThePlan) {
  const auto blames_plan = [&](std::initializer_list<double> deadlines) {
    const WorkerPool::Options options = scripted(R"(cat "$0.says" >&3; kill -SEGV $$)");
    std::ofstream says(options.program.string() + ".says", std::ios::binary);
    for (const double seconds : deadlines)
      says << protocol::encode(protocol::Reply{protocol::Deadline{seconds}});
    says.close();
    return std::get<WorkerProcess::Loss>(WorkerProcess(options.program, options.folder).await(20s, {}))
        .in_candidate;
  };
  EXPECT_FALSE(blames_plan({60, 0, -1}));
  EXPECT_TRUE(blames_plan({60, 0, -1, 60, 0}));
}

TEST_F(Workers, KeepOnlySoManyImportedValidators) {
  const HarnessCache cache(scripted("").folder);
  for (int i = 0; i < 258; ++i) cache.add("harness-" + std::to_string(i), "code");
  EXPECT_EQ(cache.all().size(), 256);
}

TEST_F(Workers, AreBlamedForHangsAndGarbageButNotForBeingKilled) {
  WorkerPool::Options hanging = scripted("exec sleep 100");
  hanging.build_timeout = 1s;
  WorkerPool pool(hanging);
  EXPECT_EQ(build_nothing(pool).status, TrialStatus::timeout);
  const std::stop_source stopped;
  stopped.request_stop();
  EXPECT_THAT([&] { build_nothing(pool, false, stopped.get_token()); }, throws(ErrorCode::cancelled));

  WorkerPool garbled(scripted("echo not a message >&3; exec sleep 100"));
  EXPECT_EQ(build_nothing(garbled).status, TrialStatus::crashed);
  WorkerPool killed(scripted("kill -KILL $$"));
  EXPECT_THAT([&] { build_nothing(killed); }, throws(ErrorCode::unavailable));
  WorkerPool missing({.program = "/no/such/program"});
  EXPECT_THAT([&] { build_nothing(missing); }, throws(ErrorCode::unavailable));
}

TEST_F(Workers, AreNotChargedForTheTimeInWhichTheyAreStopped) {
  // It is stopped for twice its timeout, and then needs no time at all.
  const WorkerPool::Options options = scripted("(sleep 2; kill -CONT $$) & kill -STOP $$; exit 7");
  WorkerProcess worker(options.program, options.folder);
  EXPECT_THAT(std::get<WorkerProcess::Loss>(worker.await(1s, {})).message, HasSubstr("status 7"));
}

TEST_F(Workers, ThatStayStoppedAreReportedAndReplaced) {
  WorkerPool::Options options = scripted("kill -STOP $$");
  options.stall_timeout = 200ms;
  std::atomic<int> replacements = 0;
  options.warn = [&](const std::string& warning) {
    replacements += warning.ends_with("takes over its work") ? 1 : 0;
  };
  WorkerPool pool(options);
  EXPECT_THAT([&] { build_nothing(pool); }, testing::ThrowsMessage<WorkerLost>(HasSubstr("stopped")));
  EXPECT_EQ(replacements, 1);
}

TEST_F(Workers, ThatWereStoppedWhileIdleAreGivenNoWork) {
  WorkerPool::Options options = recorded();
  options.stall_timeout = 1h;
  WorkerPool pool(options);
  build_nothing(pool);
  for (const pid_t pid : alive()) {
    kill(pid, SIGSTOP);
    siginfo_t stopped{};
    waitid(P_PID, pid, &stopped, WSTOPPED | WEXITED | WNOWAIT);
  }
  EXPECT_THAT(build_nothing(pool).log, HasSubstr("on purpose"));
}

TEST_F(Workers, LeaveFoldersThatTheNextPoolTellsFromAUsersOwn) {
  const WorkerPool::Options options = scripted("");
  const WorkerFolder left_behind(options.folder);
  const WorkerFolder in_use(options.folder);
  const fs::path users = options.folder / "worker-AbC123";
  fs::create_directory(users);
  for (const fs::path& old : {left_behind.path(), users})
    fs::last_write_time(old, fs::last_write_time(old) - 2h);
  const WorkerPool pool(options);
  EXPECT_FALSE(fs::exists(left_behind.path()));
  EXPECT_TRUE(fs::exists(in_use.path()));
  EXPECT_TRUE(fs::exists(users));
}

TEST_F(Workers, AreStoppedWhenABuildTakesTooMuchMemory) {
  WorkerPool::Options options = scripted("exec dd if=/dev/zero of=/dev/null bs=64M");
  options.build_memory_bytes = 32 << 20;
  WorkerPool pool(options);
  const compiler::Build build = build_nothing(pool);
  EXPECT_EQ(build.status, TrialStatus::crashed);
  EXPECT_THAT(build.log, HasSubstr("more than 32 MiB of memory"));
}

TEST_F(Workers, AreReusedKeptFromUsersAndEndedWhenIdle) {
  WorkerPool::Options options = recorded();
  {
    WorkerPool pool(options);
    for (int i = 0; i < 2; ++i) EXPECT_THAT(build_nothing(pool).log, HasSubstr("on purpose"));
    // One builds, and one gets ready for trials.
    EXPECT_TRUE(eventually([&] { return alive().size() == 2; }));
    build_nothing(pool, true);
    EXPECT_TRUE(eventually([&] { return alive().size() == 4; }));
    EXPECT_EQ(pool.compiles(), 3);

    for (const pid_t pid : alive()) kill(pid, SIGKILL);
    EXPECT_TRUE(eventually([&] { return alive().empty() && fs::is_empty(options.folder); }));
    EXPECT_EQ(build_nothing(pool).status, TrialStatus::compile_error);
  }
  EXPECT_THAT(alive(), testing::IsEmpty());

  options.idle_timeout = 0s;
  WorkerPool pool(options);
  build_nothing(pool);
  EXPECT_TRUE(eventually([&] { return alive().empty() && fs::is_empty(options.folder); }));
}

TEST_F(Workers, HavePoclMakeMachineCodeForEveryBlockSize) {
  const DeviceInfo* cpu = find_test_device(DeviceKind::opencl_cpu);
  if (cpu == nullptr) GTEST_SKIP() << "there is no CPU behind OpenCL";
  const auto bench = test_pool().bench(*cpu, Urgency::foreground);
  for (const int64_t threads : {4, 8}) {
    const compiler::Build build = bench->build(portable_source("f", "KERNEL void f() {}", threads), {});
    ASSERT_TRUE(build.binary) << build.log;
    if (!build.binary->starts_with("poclbin")) GTEST_SKIP() << "the CPU's driver is not PoCL";
    // Otherwise each client would compile it again, at its first launch.
    EXPECT_NE(build.binary->find(std::to_string(threads) + "-1-1-goffs0"), std::string::npos) << threads;
  }
}

TEST_F(Workers, ThatAreConfinedStillFindNvrtcAndItsHeaders) {
  const DeviceInfo gpu{.id = "cuda:0", .backend = Backend::cuda, .compute_capability = 90};
  if (const std::string obstacle = obstacle_to_confinement(gpu); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const auto bench = test_pool().bench(gpu, Urgency::foreground);
  const auto build_with = [&](const std::string& header, bool from_user) {
    const std::string text = "#include <" + header + ">\n__global__ void f() {}\n";
    return bench->build({.kernel = "f", .text = text, .from_user = from_user}, {});
  };
  EXPECT_EQ(build_with("cuda_fp16.h", true).log, "");
  const std::string secret = scripted("#error the secret").program;
  EXPECT_THAT(build_with(secret, false).log, HasSubstr("the secret"));
  EXPECT_THAT(build_with(secret, true).log, AllOf(HasSubstr("denied"), Not(HasSubstr("the secret"))));
}

TEST_F(Workers, GiveWayToTheirOwner) {
  WorkerPool pool(recorded());
  build_nothing(pool);
  const int nicer = std::min(getpriority(PRIO_PROCESS, 0) + 5, 19);
  EXPECT_TRUE(eventually([&] { return getpriority(PRIO_PROCESS, alive().at(0)) == nicer; }));
}

TEST_F(Workers, DieWithAPoolThatIsKilled) {
  const WorkerPool::Options options = recorded();
  const pid_t owner = fork();
  if (owner == 0) {
    const WorkerProcess worker(options.program, options.folder);
    pause();
  }
  EXPECT_TRUE(eventually([&] { return alive().size() == 1; }));
  kill(owner, SIGKILL);
  waitpid(owner, nullptr, 0);
  EXPECT_TRUE(eventually([&] { return alive().empty(); }));
}

TEST(Protocol, RefusesEveryTruncatedFrame) {
  const std::string frame =
      protocol::encode(protocol::Reply{compiler::Build{.log = std::string("\xff\0x", 3),
                                                       .binary = std::make_shared<const std::string>("code")},
                                       true});
  EXPECT_EQ(protocol::frame_size(frame), frame.size());
  EXPECT_EQ(std::get<compiler::Build>(protocol::decode_reply(frame).body).log, std::string("\xff\0x", 3));
  for (size_t size = 0; size < frame.size(); ++size) {
    EXPECT_THROW(protocol::decode_reply(frame.substr(0, size)), std::runtime_error);
  }
}

const DeviceLock::Request kMissBuild{Urgency::foreground};
const DeviceLock::Request kMissTrial{Urgency::foreground, "cpu", true};
const DeviceLock::Request kTuneBuild{Urgency::background};
const DeviceLock::Request kTuneTrial{Urgency::background, "cpu", true};

/// Whether the request is still waiting after a while.
bool is_held_up(DeviceLock& device_lock, const DeviceLock::Request& request) {
  std::stop_source source;
  const std::jthread canceller([&, before = device_lock.size()](const std::stop_token& over) {
    eventually([&] { return device_lock.size() > before || over.stop_requested(); });
    std::this_thread::sleep_for(100ms);
    source.request_stop();
  });
  try {
    const DeviceLock::Guard guard(device_lock, request, source.get_token());
    return false;
  } catch (const Error& error) {
    return error.code() == ErrorCode::cancelled;
  }
}

TEST(DeviceLock, GoesToTheForegroundFirstAndStarvesNobody) {
  DeviceLock device_lock(2, 1, 1h);
  std::string order;
  std::vector<std::jthread> waiters;
  const auto wait = [&](char name, const DeviceLock::Request& request) {
    const size_t before = device_lock.size();
    waiters.emplace_back([&, name, request] {
      const DeviceLock::Guard guard(device_lock, request, {});
      order += name;
    });
    EXPECT_TRUE(eventually([&] { return device_lock.size() == before + 1; }));
  };
  {
    const DeviceLock::Guard trial(device_lock, kTuneTrial, {});
    EXPECT_FALSE(is_held_up(device_lock, {Urgency::background, "GPU-1"}));
    EXPECT_TRUE(is_held_up(device_lock, kMissBuild));
    wait('c', kTuneTrial);
    wait('d', kTuneBuild);
    wait('e', kTuneTrial);
    wait('a', kMissTrial);
    wait('b', kMissTrial);
  }
  waiters.clear();
  EXPECT_EQ(order, "abcde");
  EXPECT_EQ(physical_device({.id = "cuda:0", .uuid = "GPU-1"}),
            physical_device({.id = "opencl:1", .uuid = "GPU-1"}));
}

TEST(DeviceLock, KeepsNoClientsTrialWaitingForABuildOrForStarvedWork) {
  DeviceLock device_lock(1, 1, 1h);
  const DeviceLock::Request lowest{Urgency::background, "cpu", true, Priority::lowest};
  const DeviceLock::Guard starved(device_lock, lowest, {});
  EXPECT_TRUE(is_held_up(device_lock, lowest));
  const DeviceLock::Guard slow_build(device_lock, kMissBuild, {});
  EXPECT_TRUE(is_held_up(device_lock, kMissBuild));
  EXPECT_FALSE(is_held_up(device_lock, kMissTrial));
}

TEST(DeviceLock, LetsAFewClientsPassWorkThatTakesTooLong) {
  for (const DeviceLock::Request& request : {kMissTrial, kMissBuild}) {
    DeviceLock device_lock(1, 1, 4ms);
    std::list<DeviceLock::Guard> endless;
    for (int i = 0; i < 4; ++i) endless.emplace_back(device_lock, request, std::stop_token());
    EXPECT_TRUE(is_held_up(device_lock, request));
    endless.pop_back();
    EXPECT_TRUE(is_held_up(device_lock, kTuneTrial));
  }
}

}  // namespace
}  // namespace kernmill::worker
