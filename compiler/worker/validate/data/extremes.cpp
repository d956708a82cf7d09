#include "compiler/worker/validate/data/extremes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <set>
#include <span>

#include "compiler/worker/validate/reference/interval.hpp"

namespace kernmill::worker {
namespace {

using primitive::Reduce;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The host would take long over longer sums, and their code meets the same values in shorter ones.
constexpr int64_t kMostTerms = 1 << 20;
/// Its square leaves float32 no bit for a variance of 1. Its multiples are round, so sums of it have no bias.
constexpr double kLargeMean = 3072;

/// Whether there are results, and sums of a length that is worth a pass.
bool suits_extremes(const TestData& test) {
  const Structure& structure = test.structure();
  const std::vector<TensorDesc>& outputs = test.workload().outputs();
  const auto is_short = [&](const Node* node) {
    const int64_t terms = structure.terms_of(*node);
    return terms > 0 && terms <= kMostTerms;
  };
  return std::ranges::all_of(structure.live_nodes(), is_short) &&
         std::ranges::all_of(outputs, [](const TensorDesc& output) { return output.bytes() > 0; }) &&
         (!is_custom(test.workload()) || std::ranges::all_of(outputs, is_float, &TensorDesc::dtype));
}

/// Of either sign, and as likely in one binade as in another.
double between(double least, double most, std::mt19937& random) {
  const double size = least * std::pow(most / least, uniform(random));
  return random() % 2 == 0 ? size : -size;
}

/// The dtype's ends, the places where a narrower integer or a double would fail, and numbers of every length.
std::vector<int64_t> whole_range(size_t count, DType dtype, std::mt19937& random) {
  const Bounds bounds = Bounds::of(dtype);
  const std::array<int64_t, 8> marks{
      bounds.low,       bounds.high,      -1,           0, (int64_t{1} << 53) + 1,
      int64_t{1} << 31, int64_t{1} << 32, (1 << 24) + 1};
  std::vector<int64_t> values(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t high = random();
    const auto bits = static_cast<int64_t>(high << 32 | random());
    const int64_t unused = 64 - 8 * size_of(dtype);
    const int64_t shift = i % 4 == 1 ? 0 : unused + static_cast<int64_t>(random() % (64 - unused));
    values[i] = cast_to_integer(dtype, i % 4 == 0 ? marks.at(i / 4 % marks.size()) : bits >> shift);
  }
  return values;
}

/// Shapes the special pass to a graph. A sum gets ones with a rare infinity or NaN among them, so that it
/// stays exact in any order, and most results must stay finite. The first node to ask for an input decides.
class SpecialData {
 public:
  SpecialData(const TestData& test, Patterns& patterns, std::mt19937& random)
      : test_(test),
        structure_(test.structure()),
        graph_(structure_.graph()),
        patterns_(patterns),
        random_(random),
        reach_(structure_.reach()) {}

  void make() {
    for (const Node* node : structure_.live_nodes()) keep_finite(*node);
    for (const Node* node : structure_.live_nodes())
      std::visit([&](const auto& op) { shape(op, *node); }, node->op);
    for (const Node* node : structure_.live_nodes()) {
      if (std::holds_alternative<primitive::Input>(node->op) && !shaped_.contains(node->value.node))
        vary(*test_.workload().input(tensor_of(graph_, node->value.node).name));
    }
  }

 private:
  static std::vector<double> not_finite() { return {kInfinity, -kInfinity, kInfinity, kNan}; }

  bool is_contraction(const Expression& load) const {
    if (load.op() != Op::load) return false;
    const Primitive& op = graph_.node(load.source()).op;
    return std::holds_alternative<primitive::Matmul>(op) ||
           std::holds_alternative<primitive::Convolution>(op);
  }

  /// Gives signs alone to what may be multiplied by the zeros of an image's padding; to a block's scale,
  /// which may multiply the sum or its parts; and to a bias, which may be its sum's first term or its last.
  void keep_finite(const Node& node) {
    const auto signs = [](const TensorDesc&) { return Pattern{.choices = {1, -1}}; };
    if (const auto* op = std::get_if<primitive::Convolution>(&node.op)) {
      if (op->direction != primitive::Convolution::Direction::data_gradient)
        set_behind(node.operands[1], signs);
    } else if (const auto* product = std::get_if<primitive::Matmul>(&node.op)) {
      if (!product->scaled) return;
      for (const size_t scales : std::span(node.operands).last(2)) set_behind(scales, signs);
    } else if (const auto* map = std::get_if<primitive::Map>(&node.op);
               map != nullptr && map->value.op() == Op::add) {
      const Expression& bias = map->value.operands()[1];
      if (is_contraction(map->value.operands()[0]) && bias.op() == Op::load && bias.operands().size() == 1)
        set_behind(bias.source(), signs);
    }
  }

  void shape(const primitive::Input& /*op*/, const Node& /*node*/) {}
  void shape(const primitive::Map& /*op*/, const Node& /*node*/) {}

  /// A transposed sum meets few true NaNs, since its kernel computes each of them again, slowly.
  void shape(const primitive::Convolution& op, const Node& node) {
    const bool is_transposed = op.direction == primitive::Convolution::Direction::data_gradient;
    for (const size_t operand : node.operands)
      set_terms(operand, node, is_transposed ? std::vector{kInfinity} : not_finite());
  }

  void shape(const primitive::Matmul& /*op*/, const Node& node) {
    for (const size_t operand : node.operands) set_terms(operand, node);
  }

  void shape(const Reduce& op, const Node& node) {
    const bool is_max = op.kind == Reduce::Kind::max || op.kind == Reduce::Kind::argmax;
    const bool is_min = op.kind == Reduce::Kind::min || op.kind == Reduce::Kind::argmin;
    const PointwiseForm* form = structure_.form_of(node.operands[0]);
    if ((is_max || is_min) && form != nullptr && form->is_move()) {
      set_for_extremum(node.operands[0], is_max ? 1 : -1);
    } else {
      set_terms(node.operands[0], node);
    }
  }

  void shape(const primitive::Pool& op, const Node& node) {
    if (op.kind == primitive::Pool::Kind::max) {
      set_for_extremum(node.operands[0], 1);
    } else {
      set_terms(node.operands[0], node);
    }
  }

  /// Rows that are masked but for a few elements, or wholly.
  void shape(const primitive::Softmax& /*op*/, const Node& node) {
    set_behind(node.operands[0], [&](const TensorDesc& input) {
      const double largest = info_of(input.dtype).highest;
      std::vector<double> choices{kNan, kInfinity, largest, -largest};
      while (choices.size() < 32) choices.push_back(between(0.1, 30, random_));
      return rare_among(-kInfinity, input, choices, 2);
    });
  }

  void shape(const primitive::Scatter& /*op*/, const Node& node) { set_terms(node.operands[1], node); }
  void shape(const primitive::Scan& /*op*/, const Node& node) { set_terms(node.operands[0], node); }
  void shape(const primitive::Normalize& /*op*/, const Node& node) { set_terms(node.operands[0], node); }

  /// A mask or a bias leaves a row a few keys, or none.
  void shape(const primitive::Attention& op, const Node& node) {
    using primitive::Attention;
    const auto size = static_cast<double>(graph_.node(node.operands[Attention::q]).value.shape[3].value());
    for (size_t operand = 0; operand <= (op.is_gradient() ? Attention::dy : Attention::v); ++operand) {
      set_behind(node.operands[operand], [&](const TensorDesc& input) {
        // One element of a key spoils all of a row, and one of a value only an element.
        const double wanted = operand == Attention::v && !op.is_gradient() ? 0.25 : 0.1 / size;
        // With a `y` of ones a gradient's weights would cancel, and leave only their equal rounding errors.
        Pattern pattern = rare_among(operand == Attention::y ? -1 : 1, input, not_finite(), wanted);
        pattern.period = 0;  // Every row may see the first key.
        return pattern;
      });
    }
    for (const size_t id : structure_.inputs_behind(op.visible && op.score >= 0.0)) {
      const TensorDesc input = tensor_of(graph_, id).desc();
      const bool follows_keys = !input.shape.empty() && input.shape.back() > 1;
      if (!shaped_.insert(id).second || !follows_keys || info_of(input.dtype).type == ValueType::integer)
        continue;
      Pattern& pattern = patterns_.at(input.name);
      pattern.keep = rare_among(0, input, {}, is_float(input.dtype) ? 2 : 4).keep;
      pattern.rest = is_float(input.dtype) ? -kInfinity : 0;
    }
  }

  /// Gives a pattern to each float input behind a node, unless it has one.
  void set_behind(size_t node, const std::function<Pattern(const TensorDesc&)>& pattern_for) {
    for (const size_t id : structure_.inputs_behind(node)) {
      const TensorDesc input = tensor_of(graph_, id).desc();
      if (!is_float(input.dtype) || !shaped_.insert(id).second) continue;
      Pattern& pattern = patterns_.at(input.name);
      const uint32_t seed = pattern.seed;
      pattern = pattern_for(input);
      pattern.seed = seed;
    }
  }

  /// Integers stay small where they would make a sum of reals inexact.
  void set_terms(size_t operand, const Node& sum, const std::vector<double>& choices = not_finite()) {
    set_behind(operand, [&](const TensorDesc& input) {
      // A float without infinities would hold its largest number instead.
      return rare_among(1, input, info_of(input.dtype).has_infinity ? choices : std::vector{kNan});
    });
    const std::vector<size_t>& inputs = structure_.inputs_behind(operand);
    if (sum.value.type() == ValueType::real) shaped_.insert(inputs.begin(), inputs.end());
  }

  /// For a maximum, or with a `sign` of -1 a minimum: most lose to any number that it might start from.
  void set_for_extremum(size_t operand, double sign) {
    set_behind(operand, [&](const TensorDesc& input) {
      const double largest = info_of(input.dtype).highest;
      return rare_among(-sign * kInfinity, input, {kNan, sign * kInfinity, largest, -largest}, 1);
    });
  }

  /// About `wanted` of the terms of each result are among `choices`.
  Pattern rare_among(double rest, const TensorDesc& input, std::vector<double> choices,
                     double wanted = 0.25) const {
    Pattern pattern{.choices = std::move(choices),
                    .keep = static_cast<uint64_t>(std::ldexp(std::min(wanted / reach_, 0.75), 32)),
                    .rest = rest};
    // So are the first and the last element, unless that would leave few results finite.
    if (static_cast<double>(input.span()) >= 4 * reach_) {
      pattern.period = input.span();
      pattern.edge = 1;
    }
    return pattern;
  }

  void vary(const TensorDesc& input) {
    Pattern& pattern = patterns_.at(input.name);
    const DTypeInfo& info = info_of(input.dtype);
    if (info.type == ValueType::integer && !is_custom(test_.workload()) &&
        !test_.index_inputs().contains(input.name))
      pattern.set_integers(whole_range(test_.most_choices(input.name), input.dtype, random_));
    // One NaN in a small input that is broadcast would be all that the pass shows. A norm's scale would
    // magnify the rounding of its mean.
    const int64_t results = element_count(test_.workload().outputs().front().shape);
    const bool reaches_far = element_count(input.shape) < std::min<int64_t>(results, 16);
    if (reaches_far || structure_.has<primitive::Normalize>() || !test_.takes_any_value(input)) return;
    if (!is_custom(test_.workload())) {
      vary(pattern, {0, 1, 0.5, 2, 3, info.least_subnormal, info.least_normal, info.highest, kInfinity, kNan},
           info.least_subnormal, info.highest);
      return;
    }
    // A user's kernel may work in another order than its reference, in its own dtype, and on finite numbers
    // alone. These overflow an exponential, but not a product of two.
    const double largest = input.dtype == DType::float16 ? 128 : 16384;
    vary(pattern, {0, 1, 100, largest}, 1 / largest, largest);
    pattern.uncertainty = 2 * std::max(info.tolerance, info_of(DType::float32).tolerance);
  }

  /// Leaves a quarter of the choices as they are.
  void vary(Pattern& pattern, const std::vector<double>& marks, double least, double most) const {
    for (size_t i = 0; i + 3 < pattern.choices.size(); i += 4) {
      pattern.choices[i] = marks[i / 8 % marks.size()] * (i % 8 == 0 ? 1 : -1);
      pattern.choices[i + 1] = between(least, most, random_);
      pattern.choices[i + 2] = between(1.0 / 128, 128, random_);
    }
  }

  const TestData& test_;
  const Structure& structure_;
  const Graph& graph_;
  Patterns& patterns_;
  std::mt19937& random_;
  double reach_;
  std::set<size_t> shaped_;
};

/// A softmax, a centred norm or a variance, with the input that gets a large mean for it.
struct Centring {
  const Node* node;
  const TensorDesc* input;
  std::vector<size_t> axes;
};

std::vector<Centring> centrings_of(const TestData& test) {
  const Structure& structure = test.structure();
  std::vector<Centring> centrings;
  for (const Node* node : structure.live_nodes()) {
    Centring centring{node, nullptr};
    const auto* norm = std::get_if<primitive::Normalize>(&node->op);
    const auto* reduce = std::get_if<Reduce>(&node->op);
    if (norm != nullptr && norm->centred) {
      centring.axes = norm->axes;
    } else if (reduce != nullptr && reduce->kind == Reduce::Kind::variance) {
      centring.axes = reduce->axes;
    } else if (!std::holds_alternative<primitive::Softmax>(node->op)) {
      continue;
    }
    for (const size_t id : structure.inputs_behind(node->operands[0])) {
      const TensorDesc* input = test.workload().input(tensor_of(structure.graph(), id).name);
      const bool is_larger = centring.input == nullptr || input->span() > centring.input->span();
      if (is_larger && test.takes_any_value(*input) && size_of(input->dtype) > 1) centring.input = input;
    }
    if (centring.input != nullptr && std::ranges::count(centrings, centring.input, &Centring::input) == 0)
      centrings.push_back(std::move(centring));
  }
  return centrings;
}

}  // namespace

bool takes_offset_data(const TestData& test) { return suits_extremes(test) && !centrings_of(test).empty(); }

bool takes_special_data(const TestData& test) {
  if (!suits_extremes(test)) return false;
  const Structure& structure = test.structure();
  const Workload& workload = test.workload();
  if (is_custom(workload)) {
    return structure.has_only_maps() && !structure.only_moves() &&
           std::ranges::any_of(workload.inputs(),
                               [&](const TensorDesc& input) { return test.takes_any_value(input); });
  }
  // Floats that are only moved have no way to go wrong that other floats lack.
  const auto is_as_result = [&](const TensorDesc& tensor) {
    return is_float(tensor.dtype) && tensor.dtype == workload.dtype();
  };
  return !structure.only_moves() || !std::ranges::all_of(workload.inputs(), is_as_result) ||
         !std::ranges::all_of(workload.outputs(), is_as_result);
}

void make_offset(const TestData& test, Patterns& patterns) {
  const Structure& structure = test.structure();
  for (const auto& [node, input, axes] : centrings_of(test)) {
    const bool is_softmax = std::holds_alternative<primitive::Softmax>(node->op);
    // Sixteen bits hold no smaller steps at that size.
    const double spread = input->dtype == DType::bfloat16 ? 16 : input->dtype == DType::float16 ? 2 : 1;
    Pattern& x = patterns.at(input->name);
    // A softmax's exact pass has large numbers; these are what a maximum that starts from zero fails on.
    for (double& value : x.choices) value = spread * value + (is_softmax ? -kLargeMean : kLargeMean);
    const PointwiseForm* form = structure.form_of(node->operands[0]);
    if (is_softmax || is_custom(test.workload()) || form == nullptr || !form->is_move()) continue;
    // Every third row holds one value throughout, whose sum is not exact.
    const int64_t length = structure.terms_of(*node);
    const Stretch rows = longest_stretch(
        form->reads[0], values_of(structure.graph().node(node->operands[0]).value.shape), axes);
    if (rows.step != 1 || rows.count != length) continue;
    x.keep = 0;
    x.period = 3 * rows.period;
    x.edge = rows.period;
    x.rest = kLargeMean + 0.1;
  }
}

void make_special(const TestData& test, Patterns& patterns, std::mt19937& random) {
  SpecialData(test, patterns, random).make();
}

}  // namespace kernmill::worker
