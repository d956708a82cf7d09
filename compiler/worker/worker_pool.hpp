#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/bench.hpp"
#include "core/error.hpp"

namespace kernmill::worker {

/// What this machine has.
struct Inventory {
  std::vector<DeviceInfo> devices;
  /// For each back end that is missing, cannot compile or cannot be confined: why, and what to do.
  std::vector<std::string> notes;
};

/// Who waits for the work. Foreground builds and trials go ahead of background ones.
enum class Urgency { foreground, background };

/// Whether the workers that meet users' kernels are confined.
enum class Confinement {
  required,  ///< Where Linux cannot, such kernels are refused.
  optional,  ///< Where Linux cannot, they run unconfined.
  off,
};

/// A new worker could not run even the validator's own kernels, so no plan can be judged on that device.
class DeviceUnusable : public Error {
 public:
  explicit DeviceUnusable(const std::string& detail) : Error(ErrorCode::unavailable, detail) {}
};

/// The processes that touch devices and compilers, so that their owner never does. They start on demand,
/// stay warm for a while, and end with the pool. Thread-safe.
class WorkerPool {
 public:
  struct Options {
    std::filesystem::path program;                   ///< Started as `program worker`.
    std::filesystem::path folder;                    ///< For the workers' caches and temporary files.
    int cores = 0;                                   ///< Builds at once; 0 for as many as there are cores.
    int background_cores = 0;                        ///< Of those, for background work; 0 for no cap.
    std::optional<int64_t> background_memory_bytes;  ///< Device memory for a background trial.
    std::chrono::seconds build_timeout{120};
    int64_t build_memory_bytes = int64_t{4} << 30;
    std::chrono::seconds idle_timeout{120};
    /// A worker that is stopped for this long in the middle of its work is replaced.
    std::chrono::milliseconds stall_timeout{20'000};
    Confinement confinement = Confinement::required;
    /// Kept from confined workers even if they lie among the system's files. So is `folder`.
    std::vector<std::filesystem::path> secrets;
    /// Hears of the faults that the pool gets over by itself.
    std::function<void(const std::string&)> warn = [](const std::string&) {};
  };

  explicit WorkerPool(Options options);
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// A back end that crashes or hangs costs a note, and no more.
  Inventory probe();
  /// The bench must not outlive the pool. While `nobody_waits`, work for a device that is the CPU takes only
  /// the time that others leave, as work for a GPU waits until other programs leave it. Plans are timed
  /// with the `cold` inputs outside the cache.
  std::unique_ptr<compiler::Bench> bench(const DeviceInfo& device, Urgency urgency,
                                         std::function<bool()> nobody_waits = {},
                                         compiler::ColdInputs cold = {});
  /// Whether other programs keep the device busy now. False where that cannot be known.
  bool busy_with_others(const DeviceInfo& device);

  /// Compilations of workloads' kernels, and trials, since the pool was made.
  int64_t compiles() const;
  int64_t trials() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// The whole life of a `kernmill worker` process. Returns its exit status.
int run_worker();

}  // namespace kernmill::worker
