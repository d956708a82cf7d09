#include "compiler/families/thin/activation_code.hpp"

#include <map>

#include <fmt/core.h>

#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {

ActivationCode::ActivationCode(const Layer& layer) : layer_(layer) {
  const std::vector<Reduction>& reductions = layer.problem.region.reductions;
  const auto count = static_cast<double>(layer.k);
  std::map<size_t, Expression> statistics;
  const auto with_sums = [&](const Expression& value) {
    return rewritten(value, [&](const Expression& node, Expressions operands) {
      return node.op() == Op::reduced ? statistics.at(node.source())
                                      : node.with_operands(std::move(operands));
    });
  };
  for (size_t r = 0; r + 1 < reductions.size(); ++r) {
    const Expression term = with_sums(reductions[r].term);
    const size_t slot = r * Reduction::kSlots;
    if (reductions[r].kind == Reduction::Kind::sum) {
      statistics[slot] = sum_of(term);
      continue;
    }
    // The mean of the deviations mends the rounding of the first mean, so equal values give exactly 0.
    const Expression centre = statistics[slot] = sum_of(term * (1 / count));
    const Expression deviation = term - centre;
    const Expression residual = sum_of(deviation) / count;
    statistics[slot + 1] = where(call(Op::isnan, residual), 0.0, residual);
    statistics[slot + 2] = call(Op::relu, sum_of(deviation * deviation) / count - residual * residual);
  }
  passes_.push_back(with_sums(layer.product.x));
}

Expression ActivationCode::sum_of(const Expression& term) {
  passes_.push_back(term);
  return Expression::reduced(passes_.size() - 1, ValueType::real);
}

Sweep ActivationCode::sweep() const {
  const Region& region = layer_.problem.region;
  return {region, {"k", region.reduced}, {"row", layer_.product.rows}, kVector};
}

double ActivationCode::summing_instructions() const {
  double total = 0;
  for (const Expression& term : std::span(passes_).first(sums()))
    total += kVector + sweep().instructions(std::span(&term, 1));
  return total;
}

double ActivationCode::read_bytes() const {
  int64_t bytes = 0;
  for (const Expression& load : loads_in(passes_)) bytes += size_of(load.dtype());
  return static_cast<double>(bytes);
}

void ActivationCode::define(KernelWriter& writer) const {
  std::string body;
  for (size_t pass = 0; pass < passes_.size(); ++pass) {
    VectorCode code(writer, sweep());
    for (size_t sum = 0; sum < pass; ++sum)
      code.give(Expression::reduced(sum, ValueType::real), fmt::format("sums[{}]", sum), true);
    body += fmt::format("  if (pass == {}) {{\n{}  }}\n", pass,
                        code.assign(fmt::format("activations{}", pass), {{"values[i]", passes_[pass]}}));
  }
  writer.add(
      fmt::format("INLINE void activations(Args args, int pass, index_t row, index_t k, const float* sums, "
                  "float* values) {{\n{}}}\n",
                  body));
}

}  // namespace kernmill::compiler
