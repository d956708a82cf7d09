#include "compiler/families/custom.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include "compiler/families/custom_files.hpp"
#include "compiler/families/custom_knobs.hpp"
#include "compiler/families/device_limits.hpp"
#include "core/error.hpp"
#include "core/parse/names.hpp"

namespace kernmill::compiler {
namespace {

constexpr size_t kMaxProposals = 256;
/// Drawn from a large space, where the device may refuse most.
constexpr size_t kMaxSample = 1024;
constexpr size_t kMaxRefusedProposals = 32;
/// With no cost model, the blocks nearest this size go first.
constexpr double kUsualBlockThreads = 256;

constexpr std::string_view kCudaFill =
    R"(extern "C" __global__ void kernmill_fill(ELEMENT* to, long long count, long long bits) {
  const long long step = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) to[i] = (ELEMENT)bits;
}
)";
constexpr std::string_view kOpenClFill =
    R"(__kernel void kernmill_fill(__global ELEMENT* to, long count, long bits) {
  for (long i = get_global_id(0); i < count; i += get_global_size(0)) to[i] = (ELEMENT)bits;
}
)";

/// An element's bits, in the low end of an integer.
template <class Unsigned>
int64_t bits_as(DType dtype, double value) {
  std::array<std::byte, sizeof(Unsigned)> element{};
  store_element(dtype, value, element.data());
  return static_cast<int64_t>(std::bit_cast<Unsigned>(element));
}

/// Writes bits through an unsigned type of the element's width, so it needs no half or double support.
Step fill_step(const TensorDesc& tensor, double value, const DeviceInfo& device, const Dim3& users_block) {
  const bool cuda = device.backend == Backend::cuda;
  const auto [type, bits] = [&]() -> std::pair<std::string_view, int64_t> {
    switch (size_of(tensor.dtype)) {
      case 1: return {"char", bits_as<uint8_t>(tensor.dtype, value)};
      case 2: return {"short", bits_as<uint16_t>(tensor.dtype, value)};
      case 4: return {"int", bits_as<uint32_t>(tensor.dtype, value)};
      default: return {cuda ? "long long" : "long", bits_as<uint64_t>(tensor.dtype, value)};
    }
  }();
  const DeviceLimits& limits = device.limits;
  const int64_t count = element_count(tensor.shape);
  // A GPU's OpenCL driver may allow a kernel fewer threads than the device. What the user's kernel gets, this
  // does.
  const int64_t wanted =
      cuda || device.is_cpu ? 256 : std::clamp<int64_t>(std::ranges::max(users_block), 1, 256);
  const Dim3 block{std::min({wanted, limits.max_block_threads, limits.max_block[0]}), 1, 1};
  return {
      .source = {.kernel = "kernmill_fill",
                 .text =
                     fmt::format("typedef unsigned {} ELEMENT;\n{}", type, cuda ? kCudaFill : kOpenClFill),
                 .block = block},
      .launch = {.grid = {std::min(ceil_div(count, block[0]), limits.max_grid[0]), 1, 1},
                 .block = block,
                 .args = {BufferRef{tensor.name}, Scalar{DType::int64, count}, Scalar{DType::int64, bits}}}};
}

/// "stencil<float, TILE>" with the knobs' values in place. OpenCL has no templates, and takes the bare name.
std::string entry_point(std::string_view kernel, const Config& config, Backend backend) {
  if (backend == Backend::opencl) kernel = kernel.substr(0, kernel.find('<'));
  std::string name;
  while (!kernel.empty()) {
    const size_t length =
        std::max<size_t>(std::ranges::find_if_not(kernel, is_identifier_character) - kernel.begin(), 1);
    const std::string_view token = kernel.substr(0, length);
    const auto knob = config.find(token);
    name += knob == config.end() ? std::string(token) : to_string(knob->second);
    kernel.remove_prefix(length);
  }
  return name;
}

Dim3 evaluate_extents(const std::vector<IntegerExpression>& axes, const Config& values) {
  Dim3 extents{1, 1, 1};
  for (size_t axis = 0; axis < axes.size(); ++axis) extents.at(axis) = axes[axis].evaluate(values);
  return extents;
}

class CustomSpace final : public Space {
 public:
  CustomSpace(const Workload& workload, DeviceInfo device, Constraints constraints)
      : kernel_(self_contained(*workload.custom(), device.backend)),
        device_(std::move(device)),
        constraints_(std::move(constraints)),
        knobs_(kernel_),
        has_result_(std::ranges::any_of(workload.outputs(),
                                        [](const TensorDesc& output) { return output.bytes() > 0; })) {}

  std::vector<Config> proposals() const override {
    std::multimap<double, Config> viable;
    std::vector<Config> refused;
    for (Config& config : knobs_.sample(kMaxSample)) {
      if (viable.size() == kMaxProposals) break;
      const Lowered outlined = outline(config);
      if (const auto* candidate = std::get_if<Candidate>(&outlined)) {
        viable.emplace(oddness(*candidate), std::move(config));
      } else if (refused.size() < kMaxRefusedProposals) {
        refused.push_back(std::move(config));
      }
    }
    std::vector<Config> configs;
    configs.reserve(viable.size() + refused.size());
    for (auto& [oddness, config] : viable) configs.push_back(std::move(config));
    // Refusals cost nothing and tell the user something, so they come before any budget can run out.
    configs.insert(configs.begin() + (configs.empty() ? 0 : 1), refused.begin(), refused.end());
    if (configs.empty()) configs.push_back(knobs_.origin());  // Its refusal names a constraint.
    return configs;
  }

  std::vector<Config> neighbours(const Config& config) const override { return knobs_.neighbours(config); }

  Lowered lower(const Config& config) const override {
    Lowered lowered = outline(config);
    if (auto* candidate = std::get_if<Candidate>(&lowered); candidate != nullptr) {
      for (Step& step : candidate->steps) {
        if (step.source.from_user) write_source(config, step);
      }
    }
    return lowered;
  }

 private:
  static double oddness(const Candidate& candidate) {
    if (candidate.steps.empty()) return 0;
    const Dim3& block = candidate.steps.back().launch.block;
    return std::abs(std::log2(static_cast<double>(block[0] * block[1] * block[2]) / kUsualBlockThreads));
  }

  /// All but the user's source, which may be large and decides nothing here.
  Lowered outline(const Config& config) const {
    if (auto objection = knobs_.objection(config)) return Refusal{*std::move(objection)};
    Candidate candidate{.config = config};
    try {
      add_launches(knobs_.values_of(config), candidate);
    } catch (const Error& error) {
      return Refusal{error.what()};
    }
    if (auto refusal = check_limits(candidate, device_, constraints_)) return *std::move(refusal);
    return candidate;
  }

  void add_launches(const Config& values, Candidate& candidate) const {
    Launch launch;
    for (const CustomKernel::Argument& argument : kernel_.args) {
      const auto* buffer = std::get_if<CustomKernel::BufferArgument>(&argument);
      if (buffer == nullptr) {
        launch.args.emplace_back(std::get<CustomKernel::ScalarArgument>(argument).evaluate(values));
        continue;
      }
      const TensorDesc tensor = buffer->evaluate(values);
      candidate.buffers.push_back({tensor, buffer->role});
      launch.args.emplace_back(BufferRef{tensor.name});
      if (has_result_ && buffer->init && tensor.bytes() > 0)
        candidate.steps.push_back(
            fill_step(tensor, *buffer->init, device_, evaluate_extents(kernel_.block, values)));
    }
    if (!has_result_) return;
    launch.grid = evaluate_extents(kernel_.grid, values);
    launch.block = evaluate_extents(kernel_.block, values);
    if (device_.backend == Backend::cuda) launch.shared_bytes = kernel_.shared_bytes.evaluate(values);
    if (launch.shared_bytes < 0) {
      throw Error(ErrorCode::invalid_workload,
                  fmt::format("shared_bytes would be {}, below zero", launch.shared_bytes));
    }
    // A grid with no blocks leaves the result to the fills, as in a histogram of nothing.
    if (std::ranges::count(launch.grid, 0) == 0 || candidate.steps.empty()) {
      candidate.steps.push_back(
          {.source = {.from_user = true, .local_bytes = local_bytes(values)}, .launch = std::move(launch)});
    }
  }

  /// A CUDA kernel has no such parameters, and takes `shared_bytes` instead.
  std::map<size_t, int64_t> local_bytes(const Config& values) const {
    std::map<size_t, int64_t> sizes;
    if (device_.backend == Backend::cuda) return sizes;
    int64_t total = 0;
    for (const auto& [position, local] : kernel_.locals)
      total += sizes[position] = local.evaluate(values).bytes();
    if (total > device_.limits.max_shared_bytes) {
      throw Error(ErrorCode::invalid_workload,
                  fmt::format("{} bytes of local memory; this device allows {}. Use a smaller tile", total,
                              device_.limits.max_shared_bytes));
    }
    return sizes;
  }

  void write_source(const Config& config, Step& step) const {
    Source& source = step.source;
    for (const auto& [knob, value] : config)
      source.text += fmt::format("#define {} {}\n", knob, to_string(value));
    // The compiler's log then counts lines as the user does.
    source.text += fmt::format("#line 1 \"kernel.{}\"\n", device_.backend == Backend::cuda ? "cu" : "cl");
    source.text += kernel_.source.at(device_.backend);
    source.kernel = entry_point(kernel_.kernel, config, device_.backend);
    source.headers = kernel_.headers;
    source.options = kernel_.options;
    source.block = step.launch.block;
  }

  CustomKernel kernel_;
  DeviceInfo device_;
  Constraints constraints_;
  KnobGrid knobs_;
  bool has_result_;
};

}  // namespace

std::unique_ptr<Space> custom_space(const Workload& workload, const DeviceInfo& device,
                                    const Constraints& constraints) {
  const auto& kernel = *workload.custom();
  if (!kernel.source.contains(device.backend)) {
    throw Error(ErrorCode::invalid_workload,
                fmt::format("the kernel {0} has no {1} source, which {2} needs; add \"{1}\" to \"source\", "
                            "or ask for the device \"{3}\"",
                            kernel.kernel, to_string(device.backend), device.name,
                            to_string(kernel.source.begin()->first)),
                "/workload/source");
  }
  return std::make_unique<CustomSpace>(workload, device, constraints);
}

}  // namespace kernmill::compiler
