#pragma once

// What a pool and its workers say to each other. Both ends are the same program, so nothing is versioned.
// A request gets any number of Deadline replies, and then one other.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/bench.hpp"
#include "compiler/worker/worker_pool.hpp"
#include "core/error.hpp"
#include "runtime/nvml.hpp"

namespace kernmill::worker::protocol {

/// The worker's end of the socket pair. Its stdout and stderr belong to drivers and kernels.
inline constexpr int kDescriptor = 3;

/// Answered with an Inventory.
struct Probe {
  Backend backend = Backend::opencl;
};

/// Answered with a GpuActivity.
struct Monitor {
  std::string uuid;
};

/// In a worker's first request, it has the worker confine itself for life.
struct Confine {
  std::vector<std::string> secrets;  ///< Absolute paths.
};

/// Answered with a Build.
struct Compile {
  DeviceInfo device;
  Source source;
  std::optional<Confine> confine;
};

/// Comes before any trial. With no `harness` the worker builds it, and answers with that Build.
struct Open {
  DeviceInfo device;
  std::string harness;
  std::optional<Confine> confine;
};

/// Answered with a Verdict.
struct Examine {
  std::string workload;
  compiler::Runnable candidate;
  std::optional<compiler::Runnable> oracle;
  compiler::TrialRequest::Timing timing = compiler::TrialRequest::Timing::ranking;
  std::optional<double> time_to_beat_us;
  bool passed_before = false;
  std::optional<int64_t> memory_cap;
  compiler::ColdInputs cold;
};

/// Answered with PairedTimes.
struct Benchmark {
  std::string workload;
  compiler::Runnable incumbent;
  compiler::Runnable candidate;
  std::optional<int64_t> memory_cap;
  compiler::ColdInputs cold;
};

using Request = std::variant<Probe, Monitor, Compile, Open, Examine, Benchmark>;

/// A candidate's code is about to run, and is hung if nothing follows within this time. Zero when it is over.
/// Negative when it is loaded and has yet to run, so that what follows is not its fault.
struct Deadline {
  double seconds = 0;
};

/// An Error, in place of any answer.
struct Failure {
  ErrorCode code = ErrorCode::unavailable;
  std::string detail;
};

struct Reply {
  std::variant<Deadline, Failure, Inventory, runtime::GpuActivity, compiler::Build, compiler::Verdict,
               compiler::PairedTimes>
      body;
  bool last = false;  ///< The worker must not be used again.
};

/// A whole frame: its length, then the fields in order.
std::string encode(const Request& request);
std::string encode(const Reply& reply);

/// The length of the frame that `bytes` starts with, once that is known. Throws if it is absurd.
std::optional<size_t> frame_size(std::string_view bytes);

/// Each takes one whole frame, and throws if it is malformed.
Request decode_request(std::string_view frame);
Reply decode_reply(std::string_view frame);

}  // namespace kernmill::worker::protocol
