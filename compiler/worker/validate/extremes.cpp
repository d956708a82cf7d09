#include "compiler/worker/validate/extremes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "compiler/worker/validate/reference.hpp"

namespace kernmill::worker {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kUlp = std::numeric_limits<float>::epsilon();

/// The host would take long over longer sums, and their code meets the same values in shorter ones.
constexpr int64_t kMostTerms = 1 << 20;
/// Its square leaves float32 no bit for a variance of 1. Its multiples are round, so sums of it have no bias.
constexpr double kLargeMean = 3072;

/// The positive numbers of a float type.
struct Range {
  double least_subnormal;
  double least_normal;
  double largest;
};

Range range_of(DType dtype) {
  if (dtype == DType::float16) return {0x1p-24, 0x1p-14, 65504};
  if (dtype == DType::bfloat16) return {0x1p-133, 0x1p-126, 0x1.fep127};
  return {0x1p-149, 0x1p-126, std::numeric_limits<float>::max()};
}

/// The host reference, if it gives floats, and sums of a length that is worth a pass.
const Workload* suitable_reference(const Workload& workload) {
  const Workload* reference = host_reference_of(workload);
  if (reference == nullptr) return nullptr;
  const auto is_short = [&](const Tensor& output) {
    const int64_t terms = terms_of(*reference, output);
    return terms > 0 && terms <= kMostTerms && output.bytes() > 0;
  };
  const bool suits = std::ranges::all_of(workload.outputs(), is_float, &Tensor::dtype) &&
                     std::ranges::all_of(reference->outputs(), is_short);
  return suits ? reference : nullptr;
}

/// Of either sign, and as likely in one binade as in another.
double between(double least, double most, std::mt19937& random) {
  const double size = least * std::pow(most / least, uniform(random));
  return random() % 2 == 0 ? size : -size;
}

/// Shapes the special pass to an operator. A sum gets ones with a rare infinity or NaN among them, so that it
/// stays exact in any order, and most results must stay finite.
class SpecialData {
 public:
  SpecialData(const Workload& workload, Patterns& patterns, std::mt19937& random)
      : workload_(workload), reference_(*host_reference_of(workload)), patterns_(patterns), random_(random) {}

  void operator()(const Elementwise&) const { vary_all(); }

  /// What may be multiplied by the zeros of an image's padding stays finite: a forward convolution's `w`, and
  /// the `dy` of `dw`. A transposed sum meets few true NaNs, since its kernel computes each of them again,
  /// slowly.
  void operator()(const Convolution& op) const {
    const bool gives_dw = std::ranges::count(reference_.outputs(), "dw", &Tensor::name) > 0;
    multiply({"x", "w"});
    patterns_.at("w") = op.kind == Convolution::Kind::forward ? signs("w") : rare_among(1, "w", {kInfinity});
    if (op.kind == Convolution::Kind::transpose) patterns_.at("x") = rare_among(1, "x", {kInfinity});
    if (op.kind != Convolution::Kind::gradient) return;
    patterns_.at("dy") = gives_dw ? signs("dy") : rare_among(1, "dy", {kInfinity});
  }

  void operator()(const Dense&) const { multiply({"x", "w"}); }
  void operator()(const Matmul&) const { multiply({"a", "b"}); }

  void operator()(const Reduce& op) const {
    const bool selects = op.kind == Reduce::Kind::max || op.kind == Reduce::Kind::min;
    for (const std::string& name : op.expr.inputs()) {
      patterns_.at(name) = selects && op.expr.op == Expression::Op::input
                               ? for_extremum(name, op.kind == Reduce::Kind::max ? 1 : -1)
                               : rare_among(1, name, not_finite());
    }
  }

  void operator()(const Pool& op) const {
    patterns_.at("x") = op.mode == Pool::Mode::max ? for_extremum("x", 1) : rare_among(1, "x", not_finite());
  }

  /// Rows that are masked but for a few elements, or wholly.
  void operator()(const Softmax&) const {
    const double largest = range_of(reference_.dtype()).largest;
    std::vector<double> choices{kNan, kInfinity, largest, -largest};
    while (choices.size() < 32) choices.push_back(between(0.1, 30, random_));
    patterns_.at("x") = rare_among(-kInfinity, "x", choices, 2);
  }

  void operator()(const Norm&) const { patterns_.at("x") = rare_among(1, "x", not_finite()); }

  void operator()(const Transpose&) const {}
  void operator()(const CustomKernel&) const {}

 private:
  static std::vector<double> not_finite() { return {kInfinity, -kInfinity, kInfinity, kNan}; }

  Pattern signs(const std::string& name) const {
    return {.choices = {1, -1}, .seed = patterns_.at(name).seed};
  }

  /// About `wanted` of the terms of each result are among `choices`.
  Pattern rare_among(double rest, const std::string& name, std::vector<double> choices,
                     double wanted = 0.25) const {
    int64_t terms = 1;
    for (const Tensor& output : reference_.outputs()) terms = std::max(terms, terms_of(reference_, output));
    const double share = std::min(wanted / static_cast<double>(terms), 0.75);
    Pattern pattern{.choices = std::move(choices),
                    .seed = patterns_.at(name).seed,
                    .keep = static_cast<uint64_t>(std::ldexp(share, 32)),
                    .rest = rest};
    // So are the first and the last element, unless that would leave few results finite.
    if (const int64_t count = element_count(reference_.input(name)->shape); count >= 4 * terms) {
      pattern.period = count;
      pattern.edge = 1;
    }
    return pattern;
  }

  /// For a maximum, or with a `sign` of -1 a minimum: most lose to any number that it might start from.
  Pattern for_extremum(const std::string& name, double sign) const {
    const double largest = range_of(reference_.dtype()).largest;
    return rare_among(-sign * kInfinity, name, {kNan, sign * kInfinity, largest, -largest}, 1);
  }

  void multiply(const std::array<std::string, 2>& factors) const {
    vary_all();
    // It may be the sum's first term or its last.
    if (patterns_.contains("bias")) patterns_.at("bias") = signs("bias");
    for (const std::string& name : factors) patterns_.at(name) = rare_among(1, name, not_finite());
  }

  void vary_all() const {
    const int64_t results = element_count(reference_.outputs().front().shape);
    for (const Tensor& input : workload_.inputs()) {
      // One NaN in a small input that is broadcast would be all that the pass shows.
      const bool reaches_far = element_count(input.shape) < std::min<int64_t>(results, 16);
      if (reaches_far || !takes_any_value(workload_, input)) continue;
      Pattern& pattern = patterns_.at(input.name);
      if (is_custom(workload_)) {
        vary_for_a_user(pattern, input.dtype);
      } else {
        const auto [subnormal, normal, largest] = range_of(input.dtype);
        vary(pattern, {0, 1, 0.5, 2, 3, subnormal, normal, largest, kInfinity, kNan}, subnormal, largest);
      }
    }
  }

  /// A user's kernel may work in another order than its reference, in its own dtype, and on finite numbers
  /// alone. These overflow an exponential, but not a product of two.
  void vary_for_a_user(Pattern& pattern, DType dtype) const {
    const double largest = dtype == DType::float16 ? 128 : 16384;
    vary(pattern, {0, 1, 100, largest}, 1 / largest, largest);
    pattern.uncertainty = 2 * tolerance_of(dtype == DType::float64 ? DType::float32 : dtype);
  }

  /// Leaves a quarter of the choices as they are.
  void vary(Pattern& pattern, const std::vector<double>& marks, double least, double most) const {
    for (size_t i = 0; i + 3 < pattern.choices.size(); i += 4) {
      pattern.choices[i] = marks[i / 8 % marks.size()] * (i % 8 == 0 ? 1 : -1);
      pattern.choices[i + 1] = between(least, most, random_);
      pattern.choices[i + 2] = between(1.0 / 128, 128, random_);
    }
  }

  const Workload& workload_;
  const Workload& reference_;
  Patterns& patterns_;
  std::mt19937& random_;
};

}  // namespace

bool takes_offset_data(const Workload& workload) {
  const Workload* reference = suitable_reference(workload);
  if (reference == nullptr) return false;
  const auto* norm = std::get_if<Norm>(&reference->op());
  const bool centres = norm != nullptr ? norm->centred : std::holds_alternative<Softmax>(reference->op());
  return centres && takes_any_value(workload, *workload.input("x"));
}

bool takes_special_data(const Workload& workload) {
  const Workload* reference = suitable_reference(workload);
  if (reference == nullptr) return false;
  if (!is_custom(workload)) return !std::holds_alternative<Transpose>(reference->op());
  return std::holds_alternative<Elementwise>(reference->op()) &&
         std::ranges::any_of(workload.inputs(),
                             [&](const Tensor& input) { return takes_any_value(workload, input); });
}

void make_offset(const Workload& workload, Patterns& patterns) {
  const Workload& reference = *host_reference_of(workload);
  const int64_t length = terms_of(reference, reference.outputs().front());
  const bool is_softmax = std::holds_alternative<Softmax>(reference.op());
  // Sixteen bits hold no smaller steps at that size.
  const DType dtype = workload.input("x")->dtype;
  const double spread = dtype == DType::bfloat16 ? 16 : dtype == DType::float16 ? 2 : 1;
  Pattern& x = patterns.at("x");
  // A softmax's exact pass has large numbers; these are what a maximum that starts from zero fails on.
  for (double& value : x.choices) value = spread * value + (is_softmax ? -kLargeMean : kLargeMean);
  // A softmax may scale before it subtracts. A mean's rounding errors add up like a random walk.
  x.uncertainty = 2 * kUlp * (is_softmax ? 1 : std::sqrt(static_cast<double>(length)));
  if (is_softmax || is_custom(workload)) return;
  // Every third row holds one value throughout, whose sum is not exact.
  x.keep = 0;
  x.period = 3 * length;
  x.edge = length;
  x.rest = kLargeMean + 0.1;
}

void make_special(const Workload& workload, Patterns& patterns, std::mt19937& random) {
  std::visit(SpecialData(workload, patterns, random), host_reference_of(workload)->op());
}

}  // namespace kernmill::worker
