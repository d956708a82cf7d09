#include "compiler/worker/validate/data/test_data.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/worker/validate/data/exact_data.hpp"
#include "compiler/worker/validate/data/extremes.hpp"

namespace kernmill::worker {
namespace {

constexpr size_t kRealChoices = 1024;

const CustomKernel::BufferArgument* argument_named(const Workload& workload, const std::string& name) {
  const auto* custom = workload.custom();
  if (custom == nullptr) return nullptr;
  for (const CustomKernel::Argument& argument : custom->args) {
    const auto* buffer = std::get_if<CustomKernel::BufferArgument>(&argument);
    if (buffer != nullptr && buffer->name == name) return buffer;
  }
  return nullptr;
}

std::vector<double> normal_values(size_t count, Data data, std::mt19937& random) {
  std::vector<double> values;
  while (values.size() < count) {
    const double radius = std::sqrt(-2 * std::log(1 - uniform(random)));
    const double value = radius * std::cos(2 * std::numbers::pi * uniform(random));
    if (data == Data::positive) {
      values.push_back(std::abs(value) + 0.5);
    } else {
      values.insert(values.end(), {value, -value});
    }
  }
  return values;
}

std::vector<double> values_within(const std::array<double, 2>& range, DType dtype, std::mt19937& random) {
  const bool whole = !is_float(dtype);
  const double low = whole ? std::ceil(range[0]) : range[0];
  const double high = whole ? std::floor(range[1]) : range[1];
  std::vector<double> values(Pattern::kMaxChoices);
  for (size_t i = 0; i < values.size(); ++i) {
    // One from each equal part of the range, and both of its ends.
    double part = (static_cast<double>(i) + uniform(random)) / static_cast<double>(values.size());
    if (i == 0 || i + 1 == values.size()) part = i == 0 ? 0 : 1;
    const double value = whole ? std::floor(low + part * (high - low + 1)) : low * (1 - part) + high * part;
    values[i] = rounded(dtype, std::min(value, high));
  }
  const double middle = rounded(dtype, low / 2 + high / 2);
  std::ranges::replace_if(values, [&](double value) { return value < low || value > high; }, middle);
  return values;
}

/// Small enough to add in 8 bits.
std::vector<double> small_integers(size_t count, DType dtype, Data data, std::mt19937& random) {
  if (dtype == DType::boolean) return {0, 1};
  const double low = data == Data::positive ? 1 : std::max(info_of(dtype).lowest, -63.0);
  std::vector<double> values(count);
  for (double& value : values) value = low + std::floor(uniform(random) * (64 - low));
  return values;
}

/// Ragged. Times are taken on real data, so those lie in the last quarter of their range. In the other passes
/// the last of several is empty, and the first is whole or too long.
std::vector<int64_t> lengths(const IndexInput& input, DType dtype, Data data, uint32_t seed,
                             std::mt19937& random) {
  const Bounds held = Bounds::of(dtype);
  const int64_t longest = std::min(input.extent - 1, held.high);
  const bool is_special = data == Data::special;
  std::vector<int64_t> values =
      index_values(input, dtype, is_special ? Indices::any : Indices::from_start, random);
  if (!is_special && data != Data::exact) {
    for (int64_t& value : values) value = longest - value / 4;
    return values;
  }
  const Pattern::Chooser choose{values.size(), seed, Pattern::kKeepAll, 0, 0};
  values[choose(input.elements - 1)] = is_special ? held.low : 0;
  values[choose(0)] = is_special ? held.high : longest;
  return values;
}

/// Ascending, at no particular alignment. The real pass, which is timed, has every row in a group. The others
/// have empty groups and rows past the last, and the special one has offsets that go back or leave the rows.
std::vector<int64_t> group_ends(const IndexInput& input, DType dtype, Data data, std::mt19937& random) {
  const Bounds held = Bounds::of(dtype);
  const int64_t rows = std::min(input.extent - 1, held.high);
  std::vector<int64_t> ends(input.elements);
  for (int64_t& end : ends) end = static_cast<int64_t>(uniform(random) * static_cast<double>(rows));
  std::ranges::sort(ends);
  if (data != Data::exact && data != Data::special) {
    ends.back() = rows;
    return ends;
  }
  for (size_t group = 1; group + 1 < ends.size(); group += 4) ends[group] = ends[group - 1];
  if (data == Data::exact) return ends;
  for (size_t group = 0; group < ends.size(); group += 3)
    ends[group] = group % 2 == 0 ? held.low : ends[group] / 2;
  ends.back() = held.high;
  return ends;
}

/// Gives each element a value of its own, by a seed under which each has its own choice. Among hundreds some
/// may have to share, and the first of those has its way.
void set_elements(Pattern& pattern, const std::vector<int64_t>& elements, std::mt19937& random) {
  constexpr int kMostSeeds = 64;
  for (int attempt = 0; attempt < kMostSeeds; ++attempt) {
    pattern.seed = random();
    const Pattern::Chooser choose{Pattern::kMaxChoices, pattern.seed, Pattern::kKeepAll, 0, 0};
    std::vector<int64_t> values(Pattern::kMaxChoices);
    for (int64_t i = std::ssize(elements); i-- > 0;) values[choose(i)] = elements[i];
    pattern.set_integers(std::move(values));
    int64_t right = 0;
    while (right < std::ssize(elements) && pattern.integers[choose(right)] == elements[right]) ++right;
    if (right == std::ssize(elements)) return;
  }
}

}  // namespace

const Workload* host_reference_of(const Workload& workload) {
  const auto* custom = workload.custom();
  if (custom == nullptr) return &workload;
  const Workload* reference = custom->reference.get();
  return reference != nullptr && !is_custom(*reference) ? reference : nullptr;
}

double uniform(std::mt19937& random) { return std::ldexp(static_cast<double>(random()), -32); }

TestData::TestData(const Workload& workload) : workload_(workload) {
  if (const Workload* reference = host_reference_of(workload))
    index_inputs_ = find_index_inputs(structure_.emplace(reference->graph()));
}

bool TestData::takes(Data data) const {
  if (data == Data::real || data == Data::positive) return true;
  if (!structure_) return false;
  if (data == Data::exact) return takes_exact_data();
  return data == Data::offset ? takes_offset_data(*this) : takes_special_data(*this);
}

bool TestData::takes_exact_data() const {
  const auto* custom = workload_.custom();
  if (custom == nullptr) return true;
  const bool takes_maximum = !structure_->has<primitive::Normalize>() && !structure_->has_only_maps();
  return (structure_->is_sum() ? !custom->tolerance : takes_maximum) &&
         std::ranges::all_of(workload_.inputs(),
                             [&](const TensorDesc& input) { return takes_any_value(input); });
}

bool TestData::takes_any_value(const TensorDesc& input) const {
  const CustomKernel::BufferArgument* argument = argument_named(workload_, input.name);
  return is_float(input.dtype) && (argument == nullptr || (!argument->range && !argument->init));
}

size_t TestData::most_choices(const std::string& input) const {
  constexpr std::array<size_t, 6> kByReads{kRealChoices, kRealChoices, 64, 16, 8, 4};
  size_t most = kRealChoices;
  if (!structure_) return most;
  const auto is_of_input = [&](const Read& read) {
    return tensor_of(structure_->graph(), read.input).name == input;
  };
  for (const Node* node : structure_->live_nodes()) {
    const bool has_rows = std::holds_alternative<primitive::Reduce>(node->op) ||
                          std::holds_alternative<primitive::Scan>(node->op) ||
                          std::holds_alternative<primitive::Softmax>(node->op) ||
                          std::holds_alternative<primitive::Normalize>(node->op);
    if (!has_rows) continue;
    const PointwiseForm* terms = structure_->form_of(node->operands[0]);
    if (terms != nullptr && terms->reads.size() < kByReads.size() &&
        std::ranges::any_of(terms->reads, is_of_input))
      most = std::min(most, kByReads.at(terms->reads.size()));
  }
  return most;
}

void TestData::set_real_values(Pattern& pattern, const TensorDesc& input, Data data,
                               std::mt19937& random) const {
  const CustomKernel::BufferArgument* argument = argument_named(workload_, input.name);
  const auto index = index_inputs_.find(input.name);
  if (argument != nullptr && argument->init) {
    pattern.choices = {*argument->init};
  } else if (argument != nullptr && argument->range) {
    pattern.choices = values_within(*argument->range, input.dtype, random);
  } else if (index != index_inputs_.end() && index->second.is_length) {
    pattern.set_integers(lengths(index->second, input.dtype, data, pattern.seed, random));
  } else if (index != index_inputs_.end() && index->second.ends_groups) {
    set_elements(pattern, group_ends(index->second, input.dtype, data, random), random);
  } else if (index != index_inputs_.end()) {
    const Indices which = argument != nullptr     ? Indices::from_start
                          : data == Data::special ? Indices::any
                                                  : Indices::from_either_end;
    pattern.set_integers(index_values(index->second, input.dtype, which, random));
  } else if (is_float(input.dtype)) {
    pattern.choices = normal_values(most_choices(input.name), data, random);
  } else if (argument != nullptr) {
    pattern.choices = values_within({0, 63}, input.dtype, random);  // Safe as an index into most things.
  } else {
    pattern.choices = small_integers(most_choices(input.name), input.dtype, data, random);
  }
}

Patterns TestData::patterns(Data data) const {
  std::mt19937 random(static_cast<uint32_t>(data));
  Patterns patterns;
  for (const TensorDesc& input : workload_.inputs()) {
    Pattern& pattern = patterns[input.name];
    pattern.seed = random();
    if (data == Data::exact && input.dtype != DType::boolean && !index_inputs_.contains(input.name)) {
      pattern.choices = {1, -1};
    } else {
      set_real_values(pattern, input, data, random);
    }
  }
  if (data == Data::exact) make_exact(*this, patterns);
  if (data == Data::offset) make_offset(*this, patterns);
  if (data == Data::special) make_special(*this, patterns, random);
  for (const TensorDesc& input : workload_.inputs()) {
    Pattern& pattern = patterns.at(input.name);
    for (double& value : pattern.choices) value = rounded(input.dtype, value);
    pattern.rest = rounded(input.dtype, pattern.rest);
  }
  return patterns;
}

}  // namespace kernmill::worker
