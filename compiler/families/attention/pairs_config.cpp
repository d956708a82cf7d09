#include "compiler/families/attention/pairs_config.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "compiler/families/operation_code.hpp"

namespace kernmill::compiler {

std::optional<double> plain_scale(const Attention& attention) {
  const Expression& score = attention.score;
  if (score.op() == Op::reduced) return 1.0;
  if (score.op() != Op::multiply) return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    const Expression& factor = score.operands()[side];
    if (score.operands()[1 - side].op() == Op::reduced && factor.op() == Op::constant &&
        factor.real() >= 1e-12 && factor.real() <= 1e12)
      return factor.real();
  }
  return std::nullopt;
}

ConfigStruct& add_pairs(KernelWriter& writer, AttentionCode& code, const Region& region) {
  const Attention& attention = *region.attention;
  code.define_pairs();
  ConfigStruct& pairs = writer.config().nested("Pairs");
  const auto name = [&](const char* result, const char* member, const char* function, bool takes_product) {
    pairs.add_function({result, member,
                        takes_product ? "Args args, Point at, float product" : "Args args, Point at",
                        fmt::format("::{}(args, at{})", function, takes_product ? ", product" : "")});
  };
  name("index_t", "length", "length_of", false);
  for (const char* each : {"is_visible", "may_see_some", "sees_all"}) name("bool", each, each, false);
  name("float", "score", "score_of", true);
  name("float", "slope", "slope_of", true);
  name("float", "dropout", "dropout_of", false);

  const std::optional<double> scale = plain_scale(attention);
  pairs.add_bool("has_score", !scale);
  pairs.add_function({"float", "scale", "", operation_code(writer, scale.value_or(1.0), {})});
  pairs.add_bool("has_dropout", attention.dropout.op() != Op::constant);
  const Expressions loads =
      loads_in(Expressions{attention.visible, attention.score, attention.slope, attention.dropout});
  pairs.add_bool("reads_keys", std::ranges::any_of(loads, [&](const Expression& load) {
                   return (region.loops_of(load) & bits_of({Attention::key})) != 0;
                 }));
  return pairs;
}

}  // namespace kernmill::compiler
