#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "runtime/backend.hpp"
#include "runtime/cuda_driver.hpp"
#include "runtime/nvrtc.hpp"

namespace kernmill::runtime {
namespace cuda {
namespace {

using Owned = std::shared_ptr<void>;

Address address_of(MemoryHandle memory, int64_t offset = 0) {
  return std::bit_cast<Address>(memory) + offset;
}

class CudaDevice final : public Device {
 public:
  /// `context` and `stream` may own what they point at, or not.
  CudaDevice(int ordinal, Owned context, Owned stream)
      : info_(describe(ordinal)),
        integrated_(is_integrated(ordinal)),
        context_(std::move(context)),
        stream_(std::move(stream)) {}

  const DeviceInfo& info() const override { return info_; }
  Queue queue() const override { return stream_.get(); }

  std::optional<int64_t> free_bytes() override {
    const Current current(context_.get());
    size_t available = 0;
    size_t total = 0;
    driver().memory_info(&available, &total);
    // The driver counts the page cache as used, though Linux gives it up on demand.
    const int64_t reclaimable = integrated_ ? available_host_bytes().value_or(0) : 0;
    return std::max(static_cast<int64_t>(available), std::min(reclaimable, static_cast<int64_t>(total)));
  }

  Memory allocate(int64_t bytes) override {
    const Current current(context_.get());
    Address address = 0;
    driver().allocate(&address, std::max<int64_t>(bytes, 1));
    return {std::bit_cast<MemoryHandle>(address), [context = context_](MemoryHandle held) {
              const Current inside(context.get());
              driver().deallocate.attempt(address_of(held));
            }};
  }

  Memory view(const Memory& whole, int64_t offset, int64_t /*bytes*/) override {
    return {whole, std::bit_cast<MemoryHandle>(address_of(whole.get(), offset))};
  }

  Extent extent_of(MemoryHandle memory) const override { return {.offset = address_of(memory)}; }

  void write_on(Queue stream, MemoryHandle to, int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    const Current current(context_.get());
    driver().upload(address_of(to, offset), from.data(), from.size(), stream);
    driver().synchronize(stream);
  }

  void read_on(Queue stream, MemoryHandle from, int64_t offset, std::span<std::byte> to) override {
    if (to.empty()) return;
    const Current current(context_.get());
    driver().download(to.data(), address_of(from, offset), to.size(), stream);
    driver().synchronize(stream);
  }

  void copy_on(Queue stream, MemoryHandle from, int64_t offset, MemoryHandle to, int64_t bytes) override {
    if (bytes == 0) return;
    const Current current(context_.get());
    driver().copy(address_of(to), address_of(from, offset), bytes, stream);
  }

  void finish_on(Queue stream) override {
    const Current current(context_.get());
    driver().synchronize(stream);
  }

  QueueState state_of(Queue stream) const override {
    const Current current(context_.get());
    int status = kNotCapturing;
    uint64_t capture = 0;
    driver().capture_info(stream, &status, &capture, nullptr, nullptr, nullptr);
    unsigned long long id = address_of(stream);
    if (status != kNotCapturing) return {id, capture};
    driver().stream_id.attempt(stream, &id);  // It came with CUDA 12.
    return {id};
  }

  Compiled compile(const Source& source) override { return compile_cuda(source, info_); }

  std::unique_ptr<Kernel> load(const std::string& binary, const std::string& kernel) override {
    return load_kernel(context_.get(), binary, kernel);
  }

  Stopwatch stopwatch(std::function<void()> batch, std::function<void()> prelude) override {
    const Current current(context_.get());
    // The default streams, which have the handles 0 to 2, cannot all be captured.
    if (std::bit_cast<uintptr_t>(queue()) > 2) {
      batch = [this, graph = capture(batch)] { driver().launch_instance(graph.get(), queue()); };
    }
    return [this, batch = std::move(batch), prelude = std::move(prelude)](int rounds) {
      return measure(batch, prelude, rounds);
    };
  }

 private:
  Owned own(Handle handle, const Call<Handle>& destroy) const {
    return {handle, [context = context_, &destroy](Handle held) {
              const Current inside(context.get());
              if (held != nullptr) destroy.attempt(held);
            }};
  }

  Owned capture(const std::function<void()>& batch) const {
    driver().begin_capture(queue(), kThreadLocalCapture);
    Handle captured = nullptr;
    try {
      batch();
    } catch (...) {
      driver().end_capture.attempt(queue(), &captured);
      const Owned discarded = own(captured, driver().destroy_graph);
      throw;
    }
    driver().end_capture(queue(), &captured);
    const Owned graph = own(captured, driver().destroy_graph);
    Handle instance = nullptr;
    driver().instantiate(&instance, graph.get(), 0);
    return own(instance, driver().destroy_instance);
  }

  std::vector<double> measure(const std::function<void()>& batch, const std::function<void()>& prelude,
                              int rounds) {
    const Current current(context_.get());
    while (std::ssize(events_) < 2 * int64_t{rounds}) {
      Handle event = nullptr;
      driver().create_event(&event, 0);
      events_.push_back(own(event, driver().destroy_event));
    }
    // An untimed batch keeps the device busy while the timed ones are queued behind it.
    batch();
    for (size_t i = 0; std::cmp_less(i, rounds); ++i) {
      if (prelude) prelude();
      driver().record_event(events_[2 * i].get(), queue());
      batch();
      driver().record_event(events_[(2 * i) + 1].get(), queue());
    }
    driver().synchronize(queue());
    std::vector<double> times;
    for (size_t i = 0; std::cmp_less(i, rounds); ++i) {
      float milliseconds = 0;
      driver().elapsed_ms(&milliseconds, events_[2 * i].get(), events_[(2 * i) + 1].get());
      times.push_back(1000.0 * milliseconds);
    }
    return times;
  }

  DeviceInfo info_;
  bool integrated_;
  Owned context_;
  Owned stream_;
  std::vector<Owned> events_;
};

Handle retain_primary_context(int ordinal, int device) {
  Handle context = nullptr;
  const int code = driver().retain_primary_context.attempt(&context, device);
  // Older drivers give the second.
  if (code == error::kDeviceUnavailable || code == error::kInvalidDevice) {
    const ComputeMode mode = compute_mode(ordinal);
    if (mode == ComputeMode::exclusive_process) throw occupied(describe(ordinal));
    if (mode == ComputeMode::prohibited) {
      throw DeviceError(Fault::environment,
                        fmt::format("cuda:{}'s compute mode prohibits all programs; an administrator can "
                                    "change that with `nvidia-smi --compute-mode`",
                                    ordinal));
    }
  }
  check(code, "cuDevicePrimaryCtxRetain");
  return context;
}

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> open_cuda_device(int ordinal) {
  const cuda::Driver& cu = cuda::driver();
  int device = 0;
  cu.device(&device, ordinal);
  cuda::Handle handle = cuda::retain_primary_context(ordinal, device);
  const cuda::Owned context(handle,
                            [&cu, device](cuda::Handle) { cu.release_primary_context.attempt(device); });
  const cuda::Current current(context.get());
  cu.create_stream(&handle, cuda::kNonBlockingStream);
  const cuda::Owned stream(handle, [&cu, context](cuda::Handle held) {
    const cuda::Current inside(context.get());
    cu.destroy_stream.attempt(held);
  });
  return std::make_unique<cuda::CudaDevice>(ordinal, context, stream);
}

std::unique_ptr<Device> attach_cuda_device(Queue stream) {
  cuda::Handle context = nullptr;
  cuda::driver().stream_context(stream, &context);
  const cuda::Current current(context);
  int ordinal = 0;
  cuda::driver().context_device(&ordinal);
  const auto borrowed = [](cuda::Handle handle) { return cuda::Owned(cuda::Owned(), handle); };
  return std::make_unique<cuda::CudaDevice>(ordinal, borrowed(context), borrowed(stream));
}

}  // namespace kernmill::runtime
