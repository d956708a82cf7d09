#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/config.hpp"

namespace kernmill {

/// A parsed expression with C's integer arithmetic: over the params and knobs of a user's kernel, or over
/// named sizes.
struct IntegerExpression {
  enum class Op {  // clang-format off
    number, name, negate, logical_not,
    add, subtract, multiply, divide, remainder,
    less, less_equal, greater, greater_equal, equal, not_equal, logical_and, logical_or,
    ceil_div, min, max,
  };  // clang-format on

  Op op = Op::number;
  int64_t number = 0;
  std::string name;
  std::vector<IntegerExpression> operands;

  /// Throws Error(invalid_workload) at `pointer`, with the column and the cause.
  static IntegerExpression parse(std::string_view text, const std::string& pointer);

  std::string text() const;
  std::set<std::string> names() const;
  /// Throws Error(invalid_workload) on overflow, division by zero, or a name with no integer value.
  int64_t evaluate(const Config& values) const;
};

}  // namespace kernmill
