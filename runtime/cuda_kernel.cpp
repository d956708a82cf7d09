#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include <fmt/core.h>

#include "runtime/backend.hpp"
#include "runtime/cuda_driver.hpp"
#include "runtime/signature.hpp"

namespace kernmill::runtime::cuda {
namespace {

constexpr size_t kMaxTensorRank = 5;

/// Room for any argument; the largest is a CUtensorMap.
struct alignas(kTensorMapBytes) Slot {
  std::array<std::byte, kTensorMapBytes> bytes;
};

/// The driver reads as many entries as the rank implies, so short lists are padded with zeros.
template <typename T>
std::array<T, kMaxTensorRank> padded(const std::vector<int64_t>& values) {
  if (values.size() > kMaxTensorRank) throw DeviceError(Fault::kernel, "a tensor map has at most 5 axes");
  std::array<T, kMaxTensorRank> result{};
  std::ranges::transform(values, result.begin(), [](int64_t value) { return static_cast<T>(value); });
  return result;
}

void encode_tensor_map(const TensorMap& map, MemoryHandle memory, Slot& slot) {
  const auto rank = static_cast<uint32_t>(map.global_dim.size());
  const auto dims = padded<uint64_t>(map.global_dim);
  const auto strides = padded<uint64_t>(map.global_strides);
  const auto steps = padded<uint32_t>(map.element_strides);
  if (!map.box_dim.empty()) {
    driver().encode_tiled(&slot, map.data_type, rank, memory, dims.data(), strides.data(),
                          padded<uint32_t>(map.box_dim).data(), steps.data(), map.interleave, map.swizzle,
                          map.l2_promotion, map.oob_fill);
    return;
  }
  driver().encode_im2col(&slot, map.data_type, rank, memory, dims.data(), strides.data(),
                         padded<int>(map.lower_corner).data(), padded<int>(map.upper_corner).data(),
                         static_cast<uint32_t>(map.channels_per_pixel),
                         static_cast<uint32_t>(map.pixels_per_column), steps.data(), map.interleave,
                         map.swizzle, map.l2_promotion, map.oob_fill);
}

void encode_argument(const Argument& argument, const Bindings& buffers, Slot& slot) {
  if (const auto* buffer = std::get_if<BufferRef>(&argument)) {
    const auto address = reinterpret_cast<Address>(bound(buffers, buffer->name));
    std::memcpy(slot.bytes.data(), &address, sizeof address);
  } else if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    std::ranges::copy(encode(*scalar), slot.bytes.begin());
  } else {
    const auto& map = std::get<TensorMap>(argument);
    encode_tensor_map(map, bound(buffers, map.buffer), slot);
  }
}

/// A size that wrapped round would launch a part of the grid, and say nothing.
unsigned narrow(int64_t size) {
  if (size < 0 || size > std::numeric_limits<int>::max()) {
    throw DeviceError(Fault::kernel, fmt::format("{} is out of range for a size of a CUDA launch", size));
  }
  return static_cast<unsigned>(size);
}

class CudaKernel final : public Kernel {
 public:
  CudaKernel(Handle context, const std::string& binary, const std::string& name) : context_(context) {
    const Current current(context_);
    Handle module = nullptr;
    driver().load_module(&module, binary.c_str());
    module_.reset(module, [context](Handle held) {
      const Current inside(context);
      driver().unload_module.attempt(held);
    });
    const int code = driver().module_function.attempt(&function_, module, name.c_str());
    if (code == error::kNotFound)
      throw DeviceError(Fault::kernel, fmt::format("the binary has no kernel '{}'", name));
    check(code, "cuModuleGetFunction");
    allowed_shared_bytes_ = attribute(function_attribute::kMaxDynamicSharedBytes);
    parameters_ = cubin_parameters(binary);
    if (!parameters_) parameters_ = sized_parameters();
  }

  KernelTraits traits() const override {
    const Current current(context_);
    return {.max_block_threads = attribute(function_attribute::kMaxBlockThreads),
            .registers = attribute(function_attribute::kRegisters),
            .static_shared_bytes = attribute(function_attribute::kStaticSharedBytes),
            .parameters = parameters_};
  }

  void launch(const Launch& launch, const Bindings& buffers, Queue queue) override {
    if (std::ranges::count(launch.grid, 0) > 0) return;
    // The driver reads one pointer for each of the kernel's parameters, however many it was given.
    if (parameters_ && parameters_->size() != launch.args.size()) {
      throw DeviceError(Fault::kernel, fmt::format("kernel '{}' takes {} arguments, and was given {}",
                                                   launch.kernel, parameters_->size(), launch.args.size()));
    }
    const Current current(context_);
    if (launch.shared_bytes > allowed_shared_bytes_) {
      driver().set_function_attribute(function_, function_attribute::kMaxDynamicSharedBytes,
                                      static_cast<int>(narrow(launch.shared_bytes)));
      allowed_shared_bytes_ = launch.shared_bytes;
    }
    std::vector<Slot> slots(launch.args.size());
    std::vector<void*> pointers(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) {
      encode_argument(launch.args[i], buffers, slots[i]);
      pointers[i] = &slots[i];
    }
    driver().launch(function_, narrow(launch.grid[0]), narrow(launch.grid[1]), narrow(launch.grid[2]),
                    narrow(launch.block[0]), narrow(launch.block[1]), narrow(launch.block[2]),
                    narrow(launch.shared_bytes), queue, pointers.data(), nullptr);
  }

 private:
  int64_t attribute(int which) const {
    int value = 0;
    driver().function_attribute(&value, which, function_);
    return value;
  }

  /// Empty before CUDA 12.4.
  std::optional<std::vector<Parameter>> sized_parameters() const {
    std::vector<Parameter> parameters;
    while (true) {
      size_t offset = 0;
      size_t bytes = 0;
      const int code = driver().parameter_info.attempt(function_, parameters.size(), &offset, &bytes);
      if (code == error::kInvalidValue) return parameters;  // One past the last.
      if (code != 0) return std::nullopt;
      parameters.push_back({.bytes = static_cast<int64_t>(bytes)});
    }
  }

  Handle context_;
  std::shared_ptr<void> module_;
  Handle function_ = nullptr;
  int64_t allowed_shared_bytes_ = 0;
  std::optional<std::vector<Parameter>> parameters_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(Handle context, const std::string& binary, const std::string& name) {
  return std::make_unique<CudaKernel>(context, binary, name);
}

}  // namespace kernmill::runtime::cuda
