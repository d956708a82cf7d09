#include <algorithm>
#include <bit>
#include <chrono>

#include <fmt/core.h>

#include "runtime/opencl_driver.hpp"

namespace kernmill::runtime {
namespace opencl {
namespace {

cl_mem buffer_of(MemoryHandle memory) { return static_cast<cl_mem>(memory); }
cl_command_queue queue_of(Queue queue) { return static_cast<cl_command_queue>(queue); }

class OpenClDevice final : public Device {
 public:
  /// Takes references of its own to the queue and its context.
  explicit OpenClDevice(cl_command_queue queue)
      : device_(query<cl_device_id>(KERNMILL_CL(clGetCommandQueueInfo), queue, CL_QUEUE_DEVICE)) {
    check(KERNMILL_CL(clRetainCommandQueue)(queue), "clRetainCommandQueue");
    queue_.reset(queue);
    auto* const context = query<cl_context>(KERNMILL_CL(clGetCommandQueueInfo), queue, CL_QUEUE_CONTEXT);
    check(KERNMILL_CL(clRetainContext)(context), "clRetainContext");
    context_.reset(context);
    info_ = describe(device_);
  }

  const DeviceInfo& info() const override { return info_; }
  Queue queue() const override { return queue_.get(); }
  std::optional<int64_t> free_bytes() override {
    return info_.is_cpu ? available_host_bytes() : std::nullopt;
  }

  Memory allocate(int64_t bytes) override {
    cl_int code = CL_SUCCESS;
    cl_mem buffer = KERNMILL_CL(clCreateBuffer)(context_.get(), CL_MEM_READ_WRITE,
                                                std::max<int64_t>(bytes, 1), nullptr, &code);
    check_allocation(code, "clCreateBuffer");
    Memory memory(buffer, KERNMILL_CL(clReleaseMemObject));
    // Drivers allocate at first use, where a lack of room would look like a kernel's fault.
    const char zero = 0;
    check_allocation(
        KERNMILL_CL(clEnqueueWriteBuffer)(queue_.get(), buffer, CL_TRUE, 0, 1, &zero, 0, nullptr, nullptr),
        "clEnqueueWriteBuffer");
    return memory;
  }

  Memory view(const Memory& whole, int64_t offset, int64_t bytes) override {
    const cl_buffer_region region{static_cast<size_t>(offset),
                                  static_cast<size_t>(std::max<int64_t>(bytes, 1))};
    cl_int code = CL_SUCCESS;
    cl_mem part = KERNMILL_CL(clCreateSubBuffer)(buffer_of(whole.get()), CL_MEM_READ_WRITE,
                                                 CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
    check(code, "clCreateSubBuffer");
    return {part, [whole](cl_mem held) { KERNMILL_CL(clReleaseMemObject)(held); }};
  }

  Extent extent_of(MemoryHandle memory) const override {
    const auto get = KERNMILL_CL(clGetMemObjectInfo);
    auto* const whole = query<cl_mem>(get, buffer_of(memory), CL_MEM_ASSOCIATED_MEMOBJECT);
    return {.whole = whole != nullptr ? whole : memory,
            .offset = query<size_t>(get, buffer_of(memory), CL_MEM_OFFSET),
            .bytes = static_cast<int64_t>(query<size_t>(get, buffer_of(memory), CL_MEM_SIZE))};
  }

  void write_on(Queue queue, MemoryHandle to, int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    check_wait(KERNMILL_CL(clEnqueueWriteBuffer)(queue_of(queue), buffer_of(to), CL_TRUE, offset, from.size(),
                                                 from.data(), 0, nullptr, nullptr),
               "clEnqueueWriteBuffer");
  }

  void read_on(Queue queue, MemoryHandle from, int64_t offset, std::span<std::byte> to) override {
    if (to.empty()) return;
    check_wait(KERNMILL_CL(clEnqueueReadBuffer)(queue_of(queue), buffer_of(from), CL_TRUE, offset, to.size(),
                                                to.data(), 0, nullptr, nullptr),
               "clEnqueueReadBuffer");
  }

  void copy_on(Queue queue, MemoryHandle from, int64_t offset, MemoryHandle to, int64_t bytes) override {
    if (bytes == 0) return;
    check(KERNMILL_CL(clEnqueueCopyBuffer)(queue_of(queue), buffer_of(from), buffer_of(to), offset, 0, bytes,
                                           0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  }

  void finish_on(Queue queue) override { check_wait(KERNMILL_CL(clFinish)(queue_of(queue)), "clFinish"); }

  QueueState state_of(Queue queue) const override { return {.id = std::bit_cast<uintptr_t>(queue)}; }

  Compiled compile(const Source& source) override { return opencl::compile(context_.get(), device_, source); }

  std::unique_ptr<Kernel> load(const std::string& binary, const std::string& kernel) override {
    return load_kernel(context_.get(), device_, binary, kernel);
  }

  Stopwatch stopwatch(std::function<void()> batch, std::function<void()> prelude) override {
    return [this, batch = std::move(batch), prelude = std::move(prelude)](int rounds) {
      using Clock = std::chrono::steady_clock;
      std::vector<double> times;
      for (int i = 0; i < rounds; ++i) {
        if (prelude) prelude();
        finish();
        const Clock::time_point start = Clock::now();
        batch();
        finish();
        times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
      }
      return times;
    };
  }

 private:
  static void check_allocation(cl_int code, const char* call) {
    check(code == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : code, call);
  }

  cl_device_id device_;
  Owned<cl_context> context_{nullptr, KERNMILL_CL(clReleaseContext)};
  Owned<cl_command_queue> queue_{nullptr, KERNMILL_CL(clReleaseCommandQueue)};
  DeviceInfo info_;
};

std::unique_ptr<Device> open(cl_device_id device) {
  cl_int code = CL_SUCCESS;
  const Owned<cl_context> context(KERNMILL_CL(clCreateContext)(nullptr, 1, &device, nullptr, nullptr, &code),
                                  KERNMILL_CL(clReleaseContext));
  if (code != CL_SUCCESS && is_exclusive(describe(device))) throw occupied(describe(device));
  check(code, "clCreateContext");
  const Owned<cl_command_queue> queue(KERNMILL_CL(clCreateCommandQueue)(context.get(), device, 0, &code),
                                      KERNMILL_CL(clReleaseCommandQueue));
  check(code, "clCreateCommandQueue");
  return std::make_unique<OpenClDevice>(queue.get());
}

}  // namespace
}  // namespace opencl

std::unique_ptr<Device> open_opencl_device(int ordinal) {
  const std::vector<cl_device_id> devices = opencl::all_devices();
  if (ordinal >= std::ssize(devices)) {
    throw DeviceError(Fault::environment, fmt::format("there is no opencl:{}; the last is opencl:{}", ordinal,
                                                      devices.size() - 1));
  }
  return opencl::open(devices[ordinal]);
}

std::unique_ptr<Device> attach_opencl_device(Queue queue) {
  return std::make_unique<opencl::OpenClDevice>(static_cast<cl_command_queue>(queue));
}

}  // namespace kernmill::runtime
