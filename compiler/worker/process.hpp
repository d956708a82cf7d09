#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>

#include "compiler/worker/descriptor.hpp"
#include "compiler/worker/process_clock.hpp"
#include "compiler/worker/protocol.hpp"
#include "compiler/worker/worker_folder.hpp"

namespace kernmill::worker {

/// A worker's claim on the processor. Hits should not wait for a compiler's time slice to end, so it is
/// always below the daemon's. It is kept for life, since only a privileged process can raise it again.
enum class Priority {
  low,     ///< Still a fair part of a busy core.
  lowest,  ///< Little but the time that nobody else wants.
};

/// A worker was killed or stopped from outside, which says nothing about the work that it had.
class WorkerLost : public Error {
 public:
  explicit WorkerLost(const std::string& detail) : Error(ErrorCode::unavailable, detail) {}
};

/// The pool's handle on one worker. Destroying it kills the process and removes its folder.
class WorkerProcess {
 public:
  using Seconds = std::chrono::duration<double>;

  /// How a request ended when no answer came.
  struct Loss {
    TrialStatus status = TrialStatus::crashed;  ///< Or timeout.
    std::string message;
    bool in_candidate = false;  ///< A candidate's code was running or had run.
  };

  /// The worker gets a new folder under `folder`, and only that part of the environment that drivers need.
  /// Throws Error(unavailable).
  WorkerProcess(const std::filesystem::path& program, const std::filesystem::path& folder,
                Priority priority = Priority::low);
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  /// Sends what the socket takes at once, and leaves the rest to await().
  void post(const protocol::Request& request);

  /// Waits for the answer, until the worker has used `timeout` or as long as its own Deadline says; see
  /// ProcessClock. After a stop it waits `grace` longer, since a warm worker is worth keeping. Throws
  /// Error(cancelled), WorkerLost, or Error(unavailable) if no answer comes within half an hour.
  std::variant<protocol::Reply, Loss> await(Seconds timeout, const std::stop_token& stop, Seconds grace = {});

  /// From now on await() ends a worker that holds more memory than this.
  void limit_memory(int64_t bytes) { max_memory_bytes_ = bytes; }

  /// From now on await() gives up on a worker that is stalled for this long.
  void limit_stalls(Seconds time) { longest_stall_ = time; }

  /// Whether it can take another request.
  bool usable() const;

 private:
  void spawn(const std::filesystem::path& program);
  /// Moves what is ready through the socket and the pipe. False once the socket has closed.
  bool pump(Seconds timeout);
  void drain_output();
  std::optional<protocol::Reply> take_reply();
  /// Kills the worker if it still lives, and gives its wait status.
  int end(Seconds time_to_exit = {});
  /// Ends the worker, and throws, if the machine keeps it from answering.
  void require_progress(const ProcessClock& time);
  Loss loss(TrialStatus status, const std::string& what, bool in_candidate);
  Loss death(bool in_candidate);

  pid_t pid_ = -1;
  bool was_asked_ = false;
  std::optional<int64_t> max_memory_bytes_;
  Seconds longest_stall_ = Seconds::max();
  WorkerFolder folder_;
  Descriptor socket_;
  Descriptor output_;
  Descriptor wake_;
  std::string outbox_;
  std::string inbox_;
  std::string output_tail_;
};

}  // namespace kernmill::worker
