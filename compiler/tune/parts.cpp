#include "compiler/tune/parts.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include <fmt/core.h>

namespace kernmill::compiler {
namespace {

using Renames = std::map<std::string, std::string>;

/// Lays a part's scratch buffers over `shared`, the largest over the largest, which grow to fit.
Renames share_scratch(std::vector<Buffer> own, std::vector<Buffer>& shared) {
  std::erase_if(own, [](const Buffer& buffer) { return buffer.role != Role::scratch; });
  std::ranges::stable_sort(own, std::greater(), [](const Buffer& buffer) { return buffer.tensor.bytes(); });
  Renames renames;
  for (size_t i = 0; i < own.size(); ++i) {
    Buffer& buffer = own[i];
    const std::string name = fmt::format("scratch{}", i);
    renames[buffer.tensor.name] = name;
    buffer.tensor.name = name;
    if (i == shared.size()) shared.push_back(buffer);
    if (buffer.tensor.bytes() > shared[i].tensor.bytes()) shared[i] = buffer;
  }
  return renames;
}

Step renamed(Step step, const Renames& renames) {
  const auto rename = [&renames](std::string& name) {
    if (const auto found = renames.find(name); found != renames.end()) name = found->second;
  };
  for (Argument& argument : step.launch.args) {
    if (auto* buffer = std::get_if<BufferRef>(&argument)) rename(buffer->name);
    if (auto* map = std::get_if<TensorMap>(&argument)) rename(map->buffer);
  }
  return step;
}

void add_callers_buffers(const Candidate& part, std::vector<Buffer>& buffers) {
  for (const Buffer& buffer : part.buffers) {
    if (buffer.role != Role::scratch && std::ranges::count(buffers, buffer.tensor, &Buffer::tensor) == 0) {
      buffers.push_back(buffer);
    }
  }
}

}  // namespace

Config Part::extract(const Config& whole) const {
  Config own;
  for (const auto& [knob, value] : whole) {
    if (knob.starts_with(prefix)) own.emplace(knob.substr(prefix.size()), value);
  }
  return own;
}

Config Part::prefixed(const Config& own) const {
  Config whole;
  for (const auto& [knob, value] : own) whole.emplace(prefix + knob, value);
  return whole;
}

Parts::Parts(const Workload& workload, const DeviceInfo& device, const Constraints& constraints,
             const SpaceFactory& spaces)
    : max_scratch_bytes_(constraints.max_scratch_bytes) {
  if (workload.outputs().size() == 1 || is_custom(workload)) {
    parts_.push_back({.workload = workload});
  } else {
    for (const Tensor& output : workload.outputs()) {
      parts_.push_back({.workload = workload.only(output.name), .prefix = output.name + '.'});
    }
  }
  for (Part& part : parts_) part.space = spaces(part.workload, device, constraints);
}

Lowered Parts::join(std::span<const Candidate> candidates) const {
  if (parts_.size() == 1) return candidates.front();
  Candidate whole;
  std::vector<Buffer> scratch;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Candidate& part = candidates[i];
    const Renames renames = share_scratch(part.buffers, scratch);
    for (const Step& step : part.steps) whole.steps.push_back(renamed(step, renames));
    add_callers_buffers(part, whole.buffers);
    whole.config.merge(parts_[i].prefixed(part.config));
    whole.required.insert(part.required.begin(), part.required.end());
    whole.estimate_us += part.estimate_us;
  }
  const int64_t scratch_bytes = Plan{.buffers = scratch}.scratch_bytes();
  if (max_scratch_bytes_ && scratch_bytes > *max_scratch_bytes_) {
    return Refusal{fmt::format("{} bytes of scratch for all outputs together; max_scratch_bytes allows {}",
                               scratch_bytes, *max_scratch_bytes_)};
  }
  whole.buffers.insert(whole.buffers.end(), scratch.begin(), scratch.end());
  return whole;
}

Lowered Parts::lower(const Config& whole) const {
  std::vector<Candidate> candidates;
  for (const Part& part : parts_) {
    Lowered lowered = part.space->lower(part.extract(whole));
    if (std::holds_alternative<Refusal>(lowered)) return lowered;
    candidates.push_back(std::get<Candidate>(std::move(lowered)));
  }
  return join(candidates);
}

}  // namespace kernmill::compiler
