#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/expression.hpp"
#include "core/parse/field.hpp"

namespace kernmill {

/// An `expr` or an `epilogue` as it was written, before it has types.
struct Syntax {
  struct Op {
    kernmill::Op code = kernmill::Op::constant;  ///< A name is a load.
    DType dtype = DType::float32;                ///< Of a cast.

    bool operator==(const Op&) const = default;
  };

  Op op;
  double number = 0;  ///< May be infinite or NaN.
  std::string name;
  std::vector<Syntax> operands;

  /// Throws Error(invalid_workload) at `pointer`, with the column and the cause.
  static Syntax parse(std::string_view text, const std::string& pointer);

  /// The one spelling of this expression; it parses back to an equal one.
  std::string text() const;
  std::set<std::string> inputs() const;
};

/// What the names in an expression stand for.
struct SyntaxScope {
  std::function<Expression(const std::string& name)> input;
  Expressions point;  ///< What index() gives.
};

/// Gives each operation its type. Whole numbers and truth values take that of what they meet, or `otherwise`.
/// Fails at `blame`.
Expression typed(const Syntax& syntax, const SyntaxScope& scope, ValueType otherwise, const Field& blame);

/// Whether `name` is a function or a constant that cannot name an input.
bool is_reserved_in_expressions(std::string_view name);

}  // namespace kernmill
