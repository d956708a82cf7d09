// The inside of a worker process.

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "compiler/worker/confine/confine.hpp"
#include "compiler/worker/protocol.hpp"
#include "compiler/worker/validate/validator.hpp"
#include "runtime/nvrtc.hpp"

namespace kernmill::worker {
namespace {

using protocol::kDescriptor;
using protocol::Reply;

/// The pool's end of the socket closes however its process dies. This thread then ends the worker even while
/// a kernel hangs, with any linker that it has started.
void exit_with_pool() {
  std::thread([] {
    pollfd socket{kDescriptor, POLLRDHUP, 0};
    while (poll(&socket, 1, -1) < 0 && errno == EINTR) {
    }
    if (getpgrp() == getpid()) kill(0, SIGKILL);
    _exit(0);
  }).detach();
}

/// When memory runs out, Linux should end a worker and not the daemon.
void raise_oom_score() { std::ofstream("/proc/self/oom_score_adj") << 500; }

/// A compiler frees all that it allocated. If that goes back to the system, the next compile spends up to a
/// tenth of its time on page faults.
void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 8 << 20);
}

void send_reply(const Reply& reply) {
  const std::string frame = protocol::encode(reply);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t sent = send(kDescriptor, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) _exit(0);
    if (sent > 0) rest.remove_prefix(sent);
  }
}

void receive_until(std::string& bytes, size_t size) {
  size_t have = bytes.size();
  bytes.resize(size);
  while (have < size) {
    const ssize_t got = recv(kDescriptor, &bytes[have], size - have, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) _exit(0);
    if (got > 0) have += got;
  }
}

protocol::Request receive_request() {
  std::string frame;
  receive_until(frame, sizeof(uint64_t));
  receive_until(frame, protocol::frame_size(frame).value());
  return protocol::decode_request(frame);
}

/// A worker that cannot do so answers nothing else.
void confine_if_asked(const protocol::Request& first) {
  const auto confine_for = [](const auto* request, WorkerRole role) {
    if (request == nullptr || !request->confine) return;
    const std::vector<std::string>& secrets = request->confine->secrets;
    confine(request->device, role, {secrets.begin(), secrets.end()});
  };
  try {
    confine_for(std::get_if<protocol::Compile>(&first), WorkerRole::compiles);
    confine_for(std::get_if<protocol::Open>(&first), WorkerRole::launches);
  } catch (const std::exception& error) {
    send_reply({protocol::Failure{ErrorCode::unavailable,
                                  fmt::format("a worker could not be confined: {}", error.what())},
                true});
    _exit(1);
  }
}

/// In exclusive mode, another worker may have the device for a moment.
std::unique_ptr<runtime::Device> open_when_free(const std::string& id) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (true) {
    try {
      return runtime::open_device(id);
    } catch (const runtime::DeviceError& error) {
      if (error.fault() != runtime::Fault::occupied || std::chrono::steady_clock::now() > deadline) throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

std::unique_ptr<runtime::Device> open_same(const DeviceInfo& expected) {
  std::unique_ptr<runtime::Device> device = open_when_free(expected.id);
  if (device->info().name != expected.name || device->info().driver != expected.driver) {
    throw Error(
        ErrorCode::unavailable,
        fmt::format("{} was {} with driver {}, and is now {} with driver {}; restart Kernmill", expected.id,
                    expected.name, expected.driver, device->info().name, device->info().driver));
  }
  return device;
}

compiler::Build build_of(runtime::Compiled compiled) {
  if (!compiled.binary) return {.status = TrialStatus::compile_error, .log = std::move(compiled.log)};
  return {.log = std::move(compiled.log),
          .binary = std::make_shared<const std::string>(*std::move(compiled.binary)),
          .kernel = std::move(compiled.kernel)};
}

/// Answers requests. The pool gives each worker one kind of them, for one device. A device that admits one
/// process at a time is given up before each answer, so that a waiting worker keeps no application out.
class Worker {
 public:
  [[noreturn]] void serve(const protocol::Request& first) {
    send_reply(answer(first));
    while (true) {
      pollfd socket{kDescriptor, POLLIN, 0};
      if (validator_ && poll(&socket, 1, shrink_after_ms_) == 0) validator_->shrink();
      send_reply(answer(receive_request()));
    }
  }

  Reply operator()(const protocol::Probe& request) const {
    Inventory inventory;
    try {
      inventory.devices = runtime::list_devices(request.backend);
      if (request.backend == Backend::cuda) {
        for (const DeviceInfo& device : inventory.devices) runtime::nvrtc_version(device);
      }
    } catch (const runtime::DeviceError& error) {
      inventory.notes.push_back(fmt::format("{}: {}", to_string(request.backend), error.what()));
    }
    return {inventory};
  }

  Reply operator()(const protocol::Monitor& request) const {
    return {runtime::gpu_activity(request.uuid).value_or(runtime::GpuActivity{})};
  }

  Reply operator()(const protocol::Compile& request) {
    if (request.device.backend == Backend::cuda) {
      try {
        runtime::nvrtc_version(request.device);
      } catch (const runtime::DeviceError& error) {
        throw Error(ErrorCode::no_device, error.what());
      }
      return {build_of(runtime::compile_cuda(request.source, request.device))};
    }
    if (!compiler_) compiler_ = open_same(request.device);
    compiler::Build build = build_of(compiler_->compile(request.source));
    if (runtime::is_exclusive(request.device)) compiler_.reset();
    return {std::move(build)};
  }

  Reply operator()(const protocol::Open& request) {
    opened_ = request;
    shrink_after_ms_ = request.device.is_cpu ? 5000 : 1000;
    compiler::Build harness;
    if (request.harness.empty()) {
      std::unique_ptr<runtime::Device> device = open_same(request.device);
      harness = build_harness(*device);
      opened_->harness = *harness.binary;
      start_validator(std::move(device));
    } else if (!runtime::is_exclusive(request.device)) {
      start_validator(open_same(request.device));
    }
    if (request.confine && request.device.is_cpu) confine_native_code();
    return {harness};
  }

  Reply operator()(const protocol::Examine& request) {
    const compiler::TrialRequest trial{workload_of(request.workload),
                                       request.candidate,
                                       request.oracle ? &*request.oracle : nullptr,
                                       request.timing,
                                       request.time_to_beat_us,
                                       request.passed_before};
    compiler::Verdict verdict = validator().trial(trial, request.memory_cap, request.cold);
    return {std::move(verdict), validator_->tainted()};
  }

  Reply operator()(const protocol::Benchmark& request) {
    return {validator().paired_benchmark(workload_of(request.workload), request.incumbent, request.candidate,
                                         request.memory_cap, request.cold)};
  }

 private:
  static compiler::Build build_harness(runtime::Device& device) {
    compiler::Build harness = build_of(device.compile(harness_source(device.info())));
    if (!harness.binary) {
      throw Error(ErrorCode::unavailable,
                  fmt::format("{} cannot compile the validator: {}", device.info().id, harness.log));
    }
    return harness;
  }

  void start_validator(std::unique_ptr<runtime::Device> device) {
    validator_.emplace(std::move(device), opened_.value().harness,
                       [](double seconds) { send_reply({protocol::Deadline{seconds}}); });
  }

  Validator& validator() {
    if (!validator_) start_validator(open_same(opened_.value().device));
    return validator_.value();
  }

  Reply answer(const protocol::Request& request) {
    Reply reply = attempt(request);
    if (!reply.last && validator_ && runtime::is_exclusive(opened_.value().device)) validator_.reset();
    return reply;
  }

  Reply attempt(const protocol::Request& request) {
    try {
      return std::visit(*this, request);
    } catch (const Error& error) {
      return {protocol::Failure{error.code(), error.what()}, std::holds_alternative<protocol::Open>(request)};
    } catch (const runtime::DeviceError& error) {
      const bool busy = error.fault() == runtime::Fault::memory || error.fault() == runtime::Fault::occupied;
      return {protocol::Failure{busy ? ErrorCode::device_busy : ErrorCode::unavailable, error.what()}, true};
    } catch (const std::exception& error) {
      return {protocol::Failure{ErrorCode::unavailable, fmt::format("a worker failed: {}", error.what())},
              true};
    }
  }

  const Workload& workload_of(const std::string& text) {
    if (!workload_ || workload_->text() != text) workload_ = Workload::parse(parse_json(text));
    return *workload_;
  }

  std::unique_ptr<runtime::Device> compiler_;
  std::optional<protocol::Open> opened_;
  std::optional<Validator> validator_;
  std::optional<Workload> workload_;
  int shrink_after_ms_ = 0;
};

}  // namespace

int run_worker() {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(kDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0) {
    std::fputs("kernmill worker is started by the daemon; run `kernmill serve`\n", stderr);
    return 2;
  }
  // Candidates crash as a matter of course, and a GPU process's core is huge.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  fcntl(kDescriptor, F_SETFD, FD_CLOEXEC);
  raise_oom_score();
  const protocol::Request first = receive_request();
  if (std::holds_alternative<protocol::Compile>(first)) keep_freed_memory();
  confine_if_asked(first);  // While this is the only thread.
  exit_with_pool();
  Worker().serve(first);
}

}  // namespace kernmill::worker
