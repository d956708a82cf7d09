#include "compiler/roofline.hpp"

#include <algorithm>
#include <variant>
#include <vector>

#include "core/graph.hpp"

namespace kernmill::compiler {
namespace {

/// The bytes of the widest input that reaches a contraction's operands. No tensor core takes wide integers,
/// so those count as wider than any float that one takes.
int64_t operand_bytes(const Graph& graph) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<int64_t> widest(graph.nodes().size());
  int64_t result = 0;
  for (const Node& node : graph.nodes()) {
    int64_t& own = widest[node.value.node];
    for (const size_t operand : node.operands) own = std::max(own, widest[operand]);
    if (std::holds_alternative<primitive::Input>(node.op)) {
      const DType dtype = node.value.dtype;
      own = is_float(dtype) || size_of(dtype) == 1 ? size_of(dtype) : size_of(DType::int64);
    }
    if (live[node.value.node] && (std::holds_alternative<primitive::Matmul>(node.op) ||
                                  std::holds_alternative<primitive::Convolution>(node.op)))
      result = std::max({result, widest[node.operands[0]], widest[node.operands[1]]});
  }
  return result;
}

/// Dense 16-bit multiply-adds for one SM in one cycle.
int64_t tensor_core_rate(int compute_capability) {
  if (compute_capability / 10 == 10) return 4096;
  if (compute_capability == 90) return 2048;
  return compute_capability == 80 ? 1024 : 512;
}

/// Multiply-adds for one unit in one cycle; zero if unknown.
int64_t unit_rate(const Workload& workload, const DeviceInfo& device) {
  // Most cores have two vector pipes.
  if (device.is_cpu) return 2 * device.limits.vector_width;
  const int capability = device.compute_capability;
  if (capability == 0) return 0;
  if (device.backend == Backend::cuda && capability >= 80 && has_contraction(workload)) {
    const int64_t bytes = operand_bytes(workload.graph());
    if (bytes == 1 && capability >= 89) return 2 * tensor_core_rate(capability);
    if (bytes <= 2) return tensor_core_rate(capability);
    if (bytes == 4 && workload.allows_tf32()) return tensor_core_rate(capability) / 2;
  }
  return capability <= 80 ? 64 : 128;
}

std::optional<double> if_known(double value) { return value > 0 ? std::optional(value) : std::nullopt; }

}  // namespace

Roofline roofline_of(const Workload& workload, const DeviceInfo& device, double time_us) {
  const DeviceLimits& limits = device.limits;
  const auto per_microsecond =
      static_cast<double>(2 * unit_rate(workload, device) * limits.units * limits.clock_mhz);
  Roofline line{.effort = effort_of(workload),
                .peak_gflop_per_s = if_known(per_microsecond / 1e3),
                .peak_gb_per_s = if_known(static_cast<double>(limits.memory_gb_per_s))};
  if (time_us <= 0) return line;
  line.gflop_per_s = if_known(line.effort.flops / time_us / 1e3);
  line.gb_per_s = if_known(line.effort.bytes / time_us / 1e3);

  const double of_compute = line.peak_gflop_per_s ? line.gflop_per_s.value_or(0) / *line.peak_gflop_per_s : 0;
  const double of_memory = line.peak_gb_per_s ? line.gb_per_s.value_or(0) / *line.peak_gb_per_s : 0;
  // With one peak unknown, the other is a guide only for the kind of operator that it usually bounds.
  const bool decidable =
      has_contraction(workload) ? line.peak_gflop_per_s.has_value() : line.peak_gb_per_s.has_value();
  if (decidable) line.fraction = if_known(std::max(of_compute, of_memory));
  if (line.fraction) line.bound = of_compute > of_memory ? Roofline::Bound::compute : Roofline::Bound::memory;
  return line;
}

}  // namespace kernmill::compiler
