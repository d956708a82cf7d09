#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/device.hpp"
#include "core/plan.hpp"
#include "core/source.hpp"

namespace kernmill::runtime {

/// Whose fault a failed call was.
enum class Fault {
  kernel,       ///< The code or its launch is wrong. The device is still usable.
  context,      ///< A kernel faulted, and nothing will work in this process again.
  memory,       ///< The device has no room now.
  occupied,     ///< The device admits one process at a time, and another has it.
  environment,  ///< A missing or mismatched driver, a lost device: nothing that a kernel did.
};

/// What every function of this folder throws. `what()` names the call and the driver's error.
class DeviceError : public std::runtime_error {
 public:
  DeviceError(Fault fault, const std::string& what) : std::runtime_error(what), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

/// A CUdeviceptr or a cl_mem.
using MemoryHandle = void*;
/// A CUstream or a cl_command_queue.
using Queue = void*;
/// A plan's buffers by name.
using Bindings = std::map<std::string, MemoryHandle, std::less<>>;
/// Device memory, freed with its last owner. `get()` is its handle.
using Memory = std::shared_ptr<void>;

/// One parameter of a kernel, as far as its binary tells.
struct Parameter {
  std::string type;   ///< "float*", "unsigned int"; may be empty.
  int64_t bytes = 0;  ///< Zero if unknown.
};

/// What a compiled kernel demands of a launch. Zero means that the driver does not say.
struct KernelTraits {
  int64_t max_block_threads = 0;
  int64_t registers = 0;  ///< For each thread.
  int64_t static_shared_bytes = 0;
  std::optional<Dim3> required_block;
  std::optional<std::vector<Parameter>> parameters;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual KernelTraits traits() const = 0;
  /// Enqueues the kernel and returns. An empty grid does nothing.
  virtual void launch(const Launch& launch, const Bindings& buffers, Queue queue) = 0;
};

/// Runs a batch of work so many times, and gives the microseconds of each.
using Stopwatch = std::function<std::vector<double>(int rounds)>;

struct Compiled {
  std::optional<std::string> binary;  ///< Empty if the source did not compile.
  std::string kernel;                 ///< The entry point's name in the binary.
  std::string log;
};

struct Extent {
  /// The cl_mem that it is a part of, or else itself. Null in CUDA, which has one address space.
  MemoryHandle whole = nullptr;
  uint64_t offset = 0;
  std::optional<int64_t> bytes;
};

struct QueueState {
  /// Work with one id runs in order. In CUDA a destroyed stream's handle comes back, but its id does not.
  uint64_t id = 0;
  /// Set while its work is captured into a CUDA graph.
  std::optional<uint64_t> capture;

  bool operator==(const QueueState&) const = default;
};

/// One CUDA or OpenCL device with one queue, on which its calls are ordered. Thread-safe, but for
/// stopwatches. It must outlive the memory, kernels and stopwatches that it gives out.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Queue queue() const = 0;
  /// Empty where the driver does not say.
  virtual std::optional<int64_t> free_bytes() = 0;

  /// Zero bytes is fine.
  virtual Memory allocate(int64_t bytes) = 0;
  /// A part of what allocate() gave, which it keeps alive. In OpenCL, `offset` is a multiple of
  /// kViewAlignment.
  virtual Memory view(const Memory& whole, int64_t offset, int64_t bytes) = 0;
  static constexpr int64_t kViewAlignment = 4096;

  /// Where a handle's bytes are, as far as the driver tells.
  virtual Extent extent_of(MemoryHandle memory) const = 0;

  /// Both have finished with the host's memory when they return.
  void write(MemoryHandle to, int64_t offset, std::span<const std::byte> from) {
    write_on(queue(), to, offset, from);
  }
  void read(MemoryHandle from, int64_t offset, std::span<std::byte> to) {
    read_on(queue(), from, offset, to);
  }
  void copy(MemoryHandle from, MemoryHandle to, int64_t bytes) { copy_on(queue(), from, 0, to, bytes); }
  /// Waits for the queue. A kernel's fault shows here.
  void finish() { finish_on(queue()); }

  /// The same on any queue of the device's context.
  virtual void write_on(Queue queue, MemoryHandle to, int64_t offset, std::span<const std::byte> from) = 0;
  virtual void read_on(Queue queue, MemoryHandle from, int64_t offset, std::span<std::byte> to) = 0;
  virtual void copy_on(Queue queue, MemoryHandle from, int64_t offset, MemoryHandle to, int64_t bytes) = 0;
  virtual void finish_on(Queue queue) = 0;
  virtual QueueState state_of(Queue queue) const = 0;

  virtual Compiled compile(const Source& source) = 0;
  /// Drivers trust a binary's form, so check its digest first, as LoadedPlan does.
  virtual std::unique_ptr<Kernel> load(const std::string& binary, const std::string& kernel) = 0;
  /// `batch` launches kernels on queue() and does nothing else; what it uses must outlive the result.
  /// CUDA replays it as one graph, so that the host's cost of launching is not counted. What `prelude`
  /// enqueues runs before each batch, and is not timed. It may be empty.
  virtual Stopwatch stopwatch(std::function<void()> batch, std::function<void()> prelude) = 0;
};

/// Never empty: a back end with no device throws DeviceError, which says what to install.
std::vector<DeviceInfo> list_devices(Backend backend);

/// Whether the device admits one process at a time, as an NVIDIA GPU in exclusive compute mode does.
bool is_exclusive(const DeviceInfo& device);

/// Opens "cuda:0" or "opencl:1" with a queue of its own. CUDA uses the device's primary context.
std::unique_ptr<Device> open_device(std::string_view id);
/// Opens the local device that a plan was made for: by fingerprint, or failing that by name.
std::unique_ptr<Device> open_device_for(const Plan& plan);
/// Works on the caller's in-order queue and in its context. CUDA's null stream means the current context.
std::unique_ptr<Device> attach_device(Backend backend, Queue queue);

}  // namespace kernmill::runtime
