#include "compiler/tune/neighbourhood.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string_view>

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace kernmill::compiler {
namespace {

constexpr double kFarFactor = 8;
/// The layers of one model differ by larger steps than these, and deserve kernels of their own.
constexpr double kCreepFactor = 1.5;
constexpr int64_t kCreepStep = 8;
constexpr size_t kCreepingNeighbours = 3;

/// Empty if the plan is from a version whose workloads this one cannot read.
std::optional<Shape> sizes_of(const Plan& plan) {
  try {
    return Workload::parse(parse_json(plan.workload)).sizes();
  } catch (const Error&) {
    return std::nullopt;
  }
}

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(std::max<int64_t>({a, b, 1})) /
         static_cast<double>(std::max<int64_t>(std::min(a, b), 1));
}

bool within(const Shape& a, const Shape& b, double factor, int64_t step) {
  return std::ranges::equal(a, b, [&](int64_t x, int64_t y) {
    return ratio(x, y) <= factor || std::max(x, y) <= std::min(x, y) + step;
  });
}

/// `sizes` with the batch of `workload` in place of its own.
Shape at_batch_of(const Workload& workload, Shape sizes) {
  size_t offset = 0;
  for (const TensorDesc& input : workload.inputs()) {
    if (const auto axis = workload.batch_axis(input.name)) sizes[offset + *axis] = input.shape[*axis];
    offset += input.shape.size();
  }
  return sizes;
}

bool can_be_generic(const Workload& workload) {
  constexpr auto kOperators = std::to_array<std::string_view>({"dense", "matmul", "softmax", "elementwise"});
  return workload.ranges().empty() && std::ranges::count(kOperators, workload.op_name()) > 0;
}

}  // namespace

Neighbourhood Neighbourhood::of(const Workload& workload, std::span<const Artifact> artifacts) {
  const Shape& own = workload.sizes();
  Neighbourhood result;
  std::set<Shape> close;
  for (const Artifact& artifact : artifacts) {
    const std::optional<Shape> sizes = sizes_of(artifact.plan);
    if (!sizes || sizes->size() != own.size()) continue;
    Shape rest = at_batch_of(workload, *sizes);
    result.neighbours.push_back({.config = artifact.plan.config,
                                 .tuned = artifact.plan.tuned,
                                 .far = !within(own, *sizes, kFarFactor, 0),
                                 .same = own == *sizes,
                                 .same_but_for_batch = own == rest});
    if (!can_be_generic(workload)) continue;
    if (rest != own && within(own, rest, kCreepFactor, kCreepStep)) close.insert(std::move(rest));
  }
  std::ranges::stable_sort(result.neighbours, std::greater(), &Neighbour::tuned);
  result.sizes_creep = close.size() >= kCreepingNeighbours;
  return result;
}

}  // namespace kernmill::compiler
