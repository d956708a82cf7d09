#include "compiler/worker/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "core/allowance.hpp"

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Seconds = WorkerProcess::Seconds;

constexpr size_t kOutputTailBytes = 4096;
constexpr size_t kSmallReplyBytes = size_t{1} << 20;
/// However little of that time a busy host has left the worker, and whatever its Deadline says.
constexpr std::chrono::minutes kLongestRequest{30};

/// Tokens and credentials stay out, and so do the CUDA switches that make launches block or faults hang.
// clang-format off
constexpr auto kInherited = std::to_array<std::string_view>({
    "PATH=", "HOME=", "LD_LIBRARY_PATH=", "CONDA_PREFIX=", "VIRTUAL_ENV=",
    "CUDA_HOME=", "CUDA_PATH=", "CUDA_VISIBLE_DEVICES=", "CUDA_DEVICE_ORDER=", "CUDA_MPS_", "NVIDIA_",
    "OCL_ICD_", "OPENCL_VENDOR_PATH=", "POCL_", "OCLGRIND_", "RUSTICL_",
    "ROCR_VISIBLE_DEVICES=", "HSA_", "GPU_DEVICE_ORDINAL=",
    "ASAN_", "LSAN_", "TSAN_", "UBSAN_",
});
// clang-format on

[[noreturn]] void fail(const std::string& what, int code) {
  throw Error(ErrorCode::unavailable,
              fmt::format("cannot {}: {}", what, std::generic_category().message(code)));
}

std::vector<std::string> environment_for(const fs::path& folder) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const bool inherited =
        std::ranges::any_of(kInherited, [&](std::string_view start) { return text.starts_with(start); });
    // Flags for every build would change binaries, and no key.
    if (inherited && !text.starts_with("POCL_CACHE_DIR=") && !text.starts_with("POCL_EXTRA_BUILD_FLAGS="))
      entries.emplace_back(text);
  }
  // Cubins need no JIT compiler, which the driver would otherwise load as it starts.
  entries.emplace_back("CUDA_FORCE_PRELOAD_LIBRARIES=0");
  // With caches of its own, a trial runs the bytes that will be served, and no worker can poison another.
  for (const char* name : {"TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"}) {
    entries.push_back(fmt::format("{}={}", name, folder.string()));
  }
  return entries;
}

/// Waits for a child for at most `timeout`, and leaves it to be reaped.
bool has_exited(pid_t pid, Seconds timeout) {
  const auto deadline = Clock::now() + timeout;
  while (true) {
    siginfo_t info{};
    const int result = waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid == pid || (result != 0 && errno != EINTR)) return true;
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool has_exited_or_stopped(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) != 0 || info.si_pid == pid;
}

std::optional<Seconds> time_allowed_by(const protocol::Deadline& deadline) {
  return deadline.seconds > 0 ? std::optional(Seconds(deadline.seconds)) : std::nullopt;
}

/// A stop that takes effect some time after it is first seen.
struct Cancellation {
  std::stop_token stop;
  Seconds grace;
  Clock::time_point seen_at = Clock::time_point::max();

  bool is_due() {
    if (!stop.stop_requested()) return false;
    seen_at = std::min(seen_at, Clock::now());
    return Clock::now() - seen_at >= grace;
  }
};

/// Polled, since a limit on address space would stop GPU drivers, which reserve far more than they use.
int64_t resident_bytes(pid_t pid) {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid)) >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

int nice_value(Priority priority) {
  constexpr int kNicest = 19;
  constexpr int kNicerThanTheDaemon = 5;
  return priority == Priority::lowest ? kNicest : getpriority(PRIO_PROCESS, 0) + kNicerThanTheDaemon;
}

}  // namespace

WorkerProcess::WorkerProcess(const fs::path& program, const fs::path& folder, Priority priority)
    : folder_(folder) {
  spawn(program);
  // Its threads inherit this: it starts none before its first request.
  setpriority(PRIO_PROCESS, pid_, nice_value(priority));
}

WorkerProcess::~WorkerProcess() { end(); }

void WorkerProcess::spawn(const fs::path& program) {
  std::array<int, 2> ends{};
  Descriptor their_socket;
  Descriptor their_output;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("make a worker's socket", errno);
  socket_.reset(ends[0]);
  their_socket.reset(ends[1]);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("make a worker's pipe", errno);
  output_.reset(ends[0]);
  their_output.reset(ends[1]);
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  wake_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (wake_.get() < 0) fail("make a worker's event", errno);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, their_output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_output.get(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_socket.get(), protocol::kDescriptor);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, protocol::kDescriptor + 1);
  posix_spawn_file_actions_addchdir_np(&actions, folder_.path().c_str());

  // A group of its own keeps a terminal's Ctrl-C from it, and lets one signal end its children too.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  std::vector<std::string> entries = environment_for(folder_.path());
  std::vector<char*> environment(entries.size() + 1);
  std::ranges::transform(entries, environment.begin(), [](std::string& entry) { return entry.data(); });
  std::string path = fs::absolute(program);
  std::string command = "worker";
  const std::array<char*, 3> arguments{path.data(), command.data(), nullptr};
  const int code =
      posix_spawn(&pid_, path.c_str(), &actions, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(fmt::format("start {} as a worker", path), code);
}

void WorkerProcess::post(const protocol::Request& request) {
  // An earlier request's output would mislead. What a worker says as it starts may be why it dies.
  if (std::exchange(was_asked_, true)) {
    drain_output();
    output_tail_.clear();
  }
  outbox_ += protocol::encode(request);
  pump(Seconds(0));
}

bool WorkerProcess::pump(Seconds timeout) {
  const auto events = static_cast<short>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array<pollfd, 3> watched{
      {{socket_.get(), events, 0}, {output_.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
  poll(watched.data(), watched.size(), static_cast<int>(std::ceil(timeout.count() * 1000)));
  if (watched[1].revents != 0) drain_output();
  eventfd_t count = 0;
  if (watched[2].revents != 0) eventfd_read(wake_.get(), &count);
  if ((watched[0].revents & POLLOUT) != 0) {
    const ssize_t sent = send(socket_.get(), outbox_.data(), outbox_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) outbox_.erase(0, sent);
  }
  if ((watched[0].revents & ~POLLOUT) == 0) return true;
  std::array<char, 65536> block;
  const ssize_t got = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
  if (got > 0) inbox_.append(block.data(), got);
  return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

void WorkerProcess::drain_output() {
  // One pipe's worth at a time, so that a kernel that prints for ever still meets its deadline.
  std::array<char, 65536> block;
  const ssize_t got = output_.get() < 0 ? -1 : read(output_.get(), block.data(), block.size());
  if (got == 0) output_.reset();
  if (got > 0) output_tail_.append(block.data(), got);
  if (output_tail_.size() > kOutputTailBytes) output_tail_.erase(0, output_tail_.size() - kOutputTailBytes);
}

std::optional<protocol::Reply> WorkerProcess::take_reply() {
  const std::optional<size_t> size = protocol::frame_size(inbox_);
  if (!size || inbox_.size() < *size) return std::nullopt;
  protocol::Reply reply = protocol::decode_reply(std::string_view(inbox_).substr(0, *size));
  inbox_.erase(0, *size);
  inbox_.shrink_to_fit();
  return reply;
}

std::variant<protocol::Reply, WorkerProcess::Loss> WorkerProcess::await(Seconds timeout,
                                                                        const std::stop_token& stop,
                                                                        Seconds grace) {
  const std::stop_callback wake(stop, [this] { eventfd_write(wake_.get(), 1); });
  std::optional<Seconds> run_timeout;
  bool in_candidate = false;
  Allowance::Share room(buffer_memory(), kSmallReplyBytes);
  ProcessClock time(pid_);
  Seconds deadline = timeout;
  Cancellation cancellation{stop, grace};
  while (true) {
    std::optional<protocol::Reply> reply;
    try {
      reply = take_reply();
    } catch (const std::exception& error) {
      return loss(TrialStatus::crashed, fmt::format("the worker was corrupted: {}", error.what()),
                  in_candidate);
    }
    if (reply && std::holds_alternative<protocol::Deadline>(reply->body)) {
      const auto& notice = std::get<protocol::Deadline>(reply->body);
      in_candidate = notice.seconds >= 0;
      run_timeout = time_allowed_by(notice);
      deadline = time.used() + run_timeout.value_or(timeout);
      continue;
    }
    if (reply) {
      if (reply->last) end();
      return *std::move(reply);
    }
    if (cancellation.is_due()) {
      end();
      throw Error(ErrorCode::cancelled, "the work was cancelled");
    }
    time.update();
    require_progress(time);
    const bool is_late = time.used() >= deadline;
    const size_t heard = inbox_.size();
    if (!pump(is_late ? Seconds(0) : ProcessClock::kPeriod)) return death(in_candidate);
    if (!room.grow_to(inbox_.size())) {
      end();
      throw Error(ErrorCode::unavailable, "clients' transfers take the memory that a worker's answer needs");
    }
    if (max_memory_bytes_ && resident_bytes(pid_) > *max_memory_bytes_) {
      return loss(TrialStatus::crashed,
                  fmt::format("it took more than {} MiB of memory", *max_memory_bytes_ >> 20), in_candidate);
    }
    // An answer that came while this thread was not running is still in time.
    if (is_late && inbox_.size() == heard) {
      return loss(TrialStatus::timeout,
                  fmt::format("it was still running after {:.3g} s", run_timeout.value_or(timeout).count()),
                  run_timeout.has_value());
    }
  }
}

void WorkerProcess::require_progress(const ProcessClock& time) {
  if (time.stalled() >= longest_stall_) {
    end();
    throw WorkerLost(fmt::format("a worker was stopped, or stuck in a driver or on a disk, for {:.3g} s",
                                 longest_stall_.count()));
  }
  if (time.elapsed() >= kLongestRequest) {
    end();
    throw Error(ErrorCode::unavailable,
                fmt::format("a worker gave no answer in {} minutes, of which the host left it {:.0f} s",
                            kLongestRequest.count(), time.used().count()));
  }
}

WorkerProcess::Loss WorkerProcess::loss(TrialStatus status, const std::string& what, bool in_candidate) {
  end();
  drain_output();
  return {status, output_tail_.empty() ? what : fmt::format("{}. Its last output:\n{}", what, output_tail_),
          in_candidate};
}

WorkerProcess::Loss WorkerProcess::death(bool in_candidate) {
  const int status = end(Seconds(10));
  if (!WIFSIGNALED(status)) {
    return loss(TrialStatus::crashed, fmt::format("the worker exited with status {}", WEXITSTATUS(status)),
                in_candidate);
  }
  const int signal = WTERMSIG(status);
  const char* name = sigdescr_np(signal);
  const std::string cause = fmt::format("signal {} ({})", signal, name != nullptr ? name : "unknown");
  if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP) {
    throw WorkerLost(fmt::format("a worker was ended from outside by {}, perhaps for lack of memory", cause));
  }
  return loss(TrialStatus::crashed, "the worker died of " + cause, in_candidate);
}

int WorkerProcess::end(Seconds time_to_exit) {
  if (pid_ < 0) return 0;
  const pid_t pid = std::exchange(pid_, -1);
  has_exited(pid, time_to_exit);
  kill(-pid, SIGKILL);
  // The device is free only once the process is gone. One stuck in a driver may never go.
  int status = SIGKILL;
  if (has_exited(pid, Seconds(20))) waitpid(pid, &status, 0);
  return status;
}

bool WorkerProcess::usable() const {
  return pid_ >= 0 && !has_exited_or_stopped(pid_) && !folder_.has_gone_bad();
}

}  // namespace kernmill::worker
