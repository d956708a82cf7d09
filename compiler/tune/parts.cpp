#include "compiler/tune/parts.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include <fmt/core.h>

#include "core/plan_arguments.hpp"

namespace kernmill::compiler {
namespace {

using Renames = std::map<std::string, std::string>;

/// One buffer that is as large as each of these, at all sizes.
Buffer covering(const std::vector<Buffer>& users) {
  const auto bytes_of = [](const Buffer& buffer) { return buffer.tensor.bytes(); };
  const Buffer& largest = *std::ranges::max_element(users, {}, bytes_of);
  std::map<std::string, IntegerExpression> distinct;
  for (const Buffer& user : users) {
    const auto formula = user.formulas.find("/bytes");
    IntegerExpression bytes =
        formula != user.formulas.end() ? formula->second : IntegerExpression{.number = bytes_of(user)};
    distinct.emplace(bytes.text(), bytes);
  }
  if (distinct.size() == 1 || std::ranges::all_of(users, &Formulas::empty, &Buffer::formulas)) return largest;

  IntegerExpression most = distinct.extract(distinct.begin()).mapped();
  for (const auto& [text, bytes] : distinct)
    most = {.op = IntegerExpression::Op::max, .operands = {most, bytes}};
  return {{largest.tensor.name, DType::uint8, {bytes_of(largest)}},
          Role::scratch,
          {{"/shape/0", most}, {"/bytes", most}}};
}

/// Lays the parts' scratch buffers over each other, the largest over the largest.
class SharedScratch {
 public:
  explicit SharedScratch(const std::set<std::string>& callers_names) : callers_names_(callers_names) {}

  Renames add(std::vector<Buffer> own) {
    std::erase_if(own, [](const Buffer& buffer) { return buffer.role != Role::scratch; });
    std::ranges::stable_sort(own, std::greater(), [](const Buffer& buffer) { return buffer.tensor.bytes(); });
    users_.resize(std::max(users_.size(), own.size()));
    Renames renames;
    for (size_t i = 0; i < own.size(); ++i) {
      std::string name = fmt::format("scratch{}", i);
      while (callers_names_.contains(name)) name += '_';
      renames[own[i].tensor.name] = name;
      users_[i].emplace_back(own[i]).tensor.name = name;
    }
    return renames;
  }

  std::vector<Buffer> buffers() const {
    std::vector<Buffer> shared(users_.size());
    std::ranges::transform(users_, shared.begin(), covering);
    return shared;
  }

 private:
  const std::set<std::string>& callers_names_;
  std::vector<std::vector<Buffer>> users_;
};

Step renamed(Step step, const Renames& renames) {
  for (Argument& argument : step.launch.args) {
    std::string* name = buffer_name(argument);
    if (name == nullptr) continue;
    if (const auto found = renames.find(*name); found != renames.end()) *name = found->second;
  }
  return step;
}

/// Adds all but scratch. Parts share the caller's buffers, but each keeps what it prepares, under a new name.
void add_lasting_buffers(const Candidate& part, const std::set<std::string>& callers_names,
                         std::vector<Buffer>& buffers, Renames& renames) {
  for (Buffer buffer : part.buffers) {
    if (buffer.role == Role::prepared) {
      std::string name = fmt::format("prepared{}", buffers.size());
      while (callers_names.contains(name)) name += '_';
      renames[buffer.tensor.name] = name;
      buffer.tensor.name = name;
    }
    if (buffer.role != Role::scratch && std::ranges::count(buffers, buffer.tensor, &Buffer::tensor) == 0)
      buffers.push_back(std::move(buffer));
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
  std::vector<std::vector<std::string>> groups;
  if (workload.outputs().size() > 1 && !is_custom(workload)) groups = output_groups(workload);
  if (groups.size() <= 1) {
    parts_.push_back({.workload = workload});
  } else {
    for (const std::vector<std::string>& group : groups) {
      const std::string name = workload.op_name() == "graph" ? std::to_string(parts_.size()) : group.front();
      parts_.push_back({.workload = workload.only(group), .prefix = name + '.'});
    }
    for (const TensorDesc& input : workload.inputs()) callers_names_.insert(input.name);
    for (const TensorDesc& output : workload.outputs()) callers_names_.insert(output.name);
  }
  for (Part& part : parts_) part.space = spaces(part.workload, device, constraints);
}

Lowered Parts::join(std::span<const Candidate> candidates) const {
  if (parts_.size() == 1) return candidates.front();
  Candidate whole;
  SharedScratch shared(callers_names_);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Candidate& part = candidates[i];
    Renames renames = shared.add(part.buffers);
    add_lasting_buffers(part, callers_names_, whole.buffers, renames);
    for (const Step& step : part.steps) whole.steps.push_back(renamed(step, renames));
    whole.config.merge(parts_[i].prefixed(part.config));
    whole.required.insert(part.required.begin(), part.required.end());
    whole.estimate_us += part.estimate_us;
  }
  const std::vector<Buffer> scratch = shared.buffers();
  whole.buffers.insert(whole.buffers.end(), scratch.begin(), scratch.end());
  const int64_t scratch_bytes = Plan{.buffers = whole.buffers}.scratch_bytes();
  if (max_scratch_bytes_ && scratch_bytes > *max_scratch_bytes_) {
    return Refusal{fmt::format("{} bytes of scratch for all outputs together; max_scratch_bytes allows {}",
                               scratch_bytes, *max_scratch_bytes_)};
  }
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
