#include "compiler/worker/validate/pattern.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "compiler/worker/validate/extremes.hpp"
#include "compiler/worker/validate/interval.hpp"
#include "compiler/worker/validate/reference.hpp"

namespace kernmill::worker {
namespace {

constexpr size_t kRealChoices = 1024;

const CustomKernel::BufferArgument* argument_named(const Workload& workload, const std::string& name) {
  const auto* custom = std::get_if<CustomKernel>(&workload.op());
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

/// A reduction's terms are looked up by the combination of its inputs' choices, if those are few.
size_t real_choices(const Workload* reference) {
  if (reference == nullptr || !std::holds_alternative<Reduce>(reference->op())) return kRealChoices;
  constexpr std::array<size_t, 6> kByInputs{kRealChoices, kRealChoices, 64, 16, 8, 4};
  return reference->inputs().size() < kByInputs.size() ? kByInputs.at(reference->inputs().size())
                                                       : kRealChoices;
}

std::vector<double> real_values(const Workload& workload, const Tensor& input, Data data,
                                std::mt19937& random) {
  const CustomKernel::BufferArgument* argument = argument_named(workload, input.name);
  if (argument != nullptr && argument->init) return {*argument->init};
  if (argument != nullptr && argument->range) return values_within(*argument->range, input.dtype, random);
  // Small enough to add in 8 bits, and safe as an index into most things.
  if (!is_float(input.dtype)) return values_within({0, 63}, input.dtype, random);
  return normal_values(real_choices(host_reference_of(workload)), data, random);
}

/// Leaves about `wanted` of a sum's `terms`, and those at the ends of axes [first, last] of `shape`.
void thin(Pattern& pattern, double wanted, int64_t terms, const Shape& shape, size_t first, size_t last) {
  if (static_cast<double>(terms) <= wanted) return;
  pattern.keep = static_cast<uint64_t>(std::ldexp(wanted / static_cast<double>(terms), 32));
  pattern.period = element_count({shape.begin() + first, shape.end()});
  pattern.edge = element_count({shape.begin() + last + 1, shape.end()});
}

/// Every whole number up to this one is exact in the dtype.
double exact_limit(DType dtype) {
  if (dtype == DType::bfloat16) return 256;
  return dtype == DType::float16 ? 2048 : 1 << 24;
}

/// Shapes the exact pass to an operator. Inputs start out as ±1, with no zeros to hide a term behind.
class ExactData {
 public:
  ExactData(const Workload& workload, Patterns& patterns) : workload_(workload), patterns_(patterns) {}

  void operator()(const Convolution& op) const {
    for (const Tensor& output : workload_.outputs()) {
      if (output.name == "dw") {
        const size_t rows = op.layout == Layout::nchw ? 2 : 1;
        thin_sum("dy", output, rows, rows + 1);
      } else if (op.kind == Convolution::Kind::forward) {
        thin_sum("w", output, 1, 3);
      } else {
        thin_sum("w", output, 0, 0);
      }
    }
  }

  void operator()(const Dense&) const { thin_sum("w", output(), 1, 1); }

  void operator()(const Matmul& op) const {
    const size_t axis = shape("a").size() - (op.transpose_a ? 2 : 1);
    thin_sum("a", output(), axis, axis);
  }

  void operator()(const Reduce& op) const {
    const int64_t terms = terms_of(workload_, output());
    const bool is_sum = op.kind == Reduce::Kind::sum || op.kind == Reduce::Kind::mean;
    // An expression's terms need not cancel, so their sum grows with their number and not with its root.
    const bool cancels = op.expr.op == Expression::Op::input;
    const double wanted = !is_sum   ? 1
                          : cancels ? signed_terms(output())
                                    : std::min(exact_limit(output().dtype) / 8, 1024.0);
    const Shape whole = broadcast_shape(workload_);
    const auto [first, last] = longest_run(op.axes, whole);
    double mark = 2;
    for (const Tensor& input : workload_.used_inputs()) {
      Pattern& pattern = patterns_.at(input.name);
      Shape aligned(whole.size() - input.shape.size(), 1);
      aligned.insert(aligned.end(), input.shape.begin(), input.shape.end());
      if (!op.axes.empty()) thin(pattern, wanted, terms, aligned, first, last);
      if (pattern.keep == Pattern::kKeepAll || element_count(aligned) == 0) continue;
      // The very last term stands out, so that it neither cancels nor ties.
      const size_t size = std::min<size_t>(real_choices(&workload_), 64);
      while (pattern.choices.size() < size) pattern.choices.insert(pattern.choices.end(), {1, -1});
      pattern.choices.at(pattern.choice(element_count(aligned) - 1)) = mark++;
      if (!is_sum) keep_from_zero(pattern, op.kind == Reduce::Kind::max ? 1 : -1, mark);
    }
  }

  /// A few elements of each row hold all its weight, and overflow unless the maximum is subtracted.
  void operator()(const Softmax& op) const {
    Pattern& x = patterns_.at("x");
    x.choices = {120, 121};
    if (!shape("x").empty()) thin(x, 16, shape("x").at(op.axis), shape("x"), op.axis, op.axis);
  }

  void operator()(const Norm& op) const {
    const Shape& x = shape("x");
    if (x.empty()) return;
    thin(patterns_.at("x"), 16, element_count({x.begin() + op.axis, x.end()}), x, op.axis, x.size() - 1);
  }

  /// Padding that counts as zero would win every maximum of these.
  void operator()(const Pool& op) const {
    if (op.mode == Pool::Mode::max) patterns_.at("x").choices = {-1, -2, -3, -4, -5, -6, -7, -8};
  }

  void operator()(const Elementwise&) const {
    for (auto& [name, pattern] : patterns_) pattern.choices = {-1, 0, 1, 2};
  }

  void operator()(const Transpose&) const {}
  void operator()(const CustomKernel&) const {}

 private:
  const Tensor& output() const { return workload_.outputs().front(); }
  const Shape& shape(const std::string& name) const { return workload_.input(name)->shape; }

  /// How many terms of random sign may be summed. Among many outputs, it is enough that most stay exact.
  static double signed_terms(const Tensor& output) {
    const double spread = exact_limit(output.dtype) / (element_count(output.shape) >= 64 ? 1 : 4);
    return std::min(spread * spread, double{1 << 22});
  }

  void thin_sum(const std::string& input, const Tensor& output, size_t first, size_t last) const {
    thin(patterns_.at(input), signed_terms(output), terms_of(workload_, output), shape(input), first, last);
  }

  /// The adjacent `axes` that span most elements.
  static std::pair<size_t, size_t> longest_run(const std::vector<int>& axes, const Shape& shape) {
    std::pair<size_t, size_t> best;
    int64_t most = -1;
    int64_t span = 1;
    for (size_t i = 0, start = 0; i < axes.size(); ++i) {
      if (i > 0 && axes[i] != axes[i - 1] + 1) {
        start = i;
        span = 1;
      }
      span *= shape.at(axes[i]);
      if (span >= most) {
        most = span;
        best = {axes[start], axes[i]};
      }
    }
    return best;
  }

  /// Moves all values to the losing side of zero, where a maximum or minimum that starts from zero shows.
  static void keep_from_zero(Pattern& pattern, double sign, double above_all) {
    for (double& value : pattern.choices) value = sign * (value - above_all);
    pattern.rest = sign * -above_all;
  }

  const Workload& workload_;
  Patterns& patterns_;
};

}  // namespace

bool Pattern::is_whole() const {
  return std::ranges::all_of(choices,
                             [](double value) { return std::isnan(value) || value == std::floor(value); });
}

const Workload* host_reference_of(const Workload& workload) {
  const auto* custom = std::get_if<CustomKernel>(&workload.op());
  if (custom == nullptr) return &workload;
  const Workload* reference = custom->reference.get();
  return reference != nullptr && !is_custom(*reference) ? reference : nullptr;
}

bool takes_any_value(const Workload& workload, const Tensor& input) {
  const CustomKernel::BufferArgument* argument = argument_named(workload, input.name);
  return is_float(input.dtype) && (argument == nullptr || (!argument->range && !argument->init));
}

bool takes_exact_data(const Workload& workload) {
  const auto* custom = std::get_if<CustomKernel>(&workload.op());
  if (custom == nullptr) return true;
  const Workload* reference = host_reference_of(workload);
  if (reference == nullptr) return false;
  const Operator& op = reference->op();
  const bool takes_maximum = std::holds_alternative<Reduce>(op) || std::holds_alternative<Pool>(op) ||
                             std::holds_alternative<Softmax>(op);
  return (is_sum(*reference) ? !custom->tolerance : takes_maximum) &&
         std::ranges::all_of(workload.inputs(),
                             [&](const Tensor& input) { return takes_any_value(workload, input); });
}

double uniform(std::mt19937& random) { return std::ldexp(static_cast<double>(random()), -32); }

Patterns patterns_for(const Workload& workload, Data data) {
  std::mt19937 random(static_cast<uint32_t>(data));
  Patterns patterns;
  for (const Tensor& input : workload.inputs()) {
    Pattern& pattern = patterns[input.name];
    pattern.seed = random();
    pattern.choices =
        data == Data::exact ? std::vector<double>{1, -1} : real_values(workload, input, data, random);
  }
  if (data == Data::exact) {
    const Workload& reference = *host_reference_of(workload);
    std::visit(ExactData(reference, patterns), reference.op());
  }
  if (data == Data::offset) make_offset(workload, patterns);
  if (data == Data::special) make_special(workload, patterns, random);
  for (const Tensor& input : workload.inputs()) {
    Pattern& pattern = patterns.at(input.name);
    for (double& value : pattern.choices) value = rounded(input.dtype, value);
    pattern.rest = rounded(input.dtype, pattern.rest);
  }
  return patterns;
}

}  // namespace kernmill::worker
