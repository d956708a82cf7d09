#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/parse/syntax.hpp"

namespace kernmill::compiler::graph {

/// The attributes of `attention` that say how a dot product becomes a score.
struct ScoreRule {
  /// What stands for the product in an expression.
  static Syntax product() { return {.op = {Op::load}, .name = "score"}; }

  /// Takes the constant factors and the masks out of an expression. It drops the roundings of a product that
  /// is only scaled, and keeps those of a sum, in which a large bias may swallow the product. Empty if
  /// whether the score is -inf could depend on a finite product.
  static std::optional<ScoreRule> of(Syntax scores);

  double scale = 1;
  std::optional<Syntax> score;
  std::optional<Syntax> visible;

  /// An expression with no product that is -inf where the score is. Empty if that is nowhere.
  std::optional<Syntax> without_product() const;
};

/// `dtype(value)`
Syntax cast_syntax(DType dtype, Syntax value);
/// Whether it is `where(c, 0, -inf)` or the opposite, which hides keys when it is added to their scores.
bool is_additive_mask(const Syntax& value);

}  // namespace kernmill::compiler::graph
