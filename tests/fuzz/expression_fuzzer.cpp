// Both languages: after a '#' the input is an integer expression.

#include <array>

#include <nlohmann/json.hpp>

#include "core/expression.hpp"
#include "core/integer_expression.hpp"
#include "core/parse/syntax.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kernmill {
namespace {

/// Each name's first letter decides its dtype.
Expression typed_in_some_scope(const Syntax& syntax) {
  const auto input = [](const std::string& name) {
    const auto letter = static_cast<unsigned char>(name.front());
    return Expression::load(letter, std::array{DType::int64, DType::float32, DType::boolean}.at(letter % 3),
                            {});
  };
  const Json text = syntax.text();
  return typed(syntax, {input, {Expression::index(0, 5)}}, ValueType::real, Field(text));
}

void fuzz_typed(std::string_view input) {
  const Syntax syntax = Syntax::parse(input, "/expr");
  const Syntax again = read_back([&] { return Syntax::parse(syntax.text(), "/expr"); });
  require(again.text() == syntax.text(), "an expression has one spelling");
  const Expression value = typed_in_some_scope(syntax);
  require(read_back([&] { return typed_in_some_scope(again); }).id() == value.id(),
          "its spelling keeps its meaning");
  require(value.bounds().low <= value.bounds().high, "its bounds leave it a value");
}

void fuzz_integer(std::string_view input) {
  const IntegerExpression expression = IntegerExpression::parse(input, "/grid");
  const auto again = read_back([&] { return IntegerExpression::parse(expression.text(), "/grid"); });
  require(again.text() == expression.text(), "an expression has one spelling");
  const Config values{{"n", int64_t{1000}}, {"m", INT64_MIN}, {"M", INT64_MAX}, {"s", "text"}};
  const int64_t value = expression.evaluate(values);
  require(read_back([&] { return again.evaluate(values); }) == value, "its spelling keeps its value");
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.starts_with('#')) {
    fuzz_integer(input.substr(1));
  } else {
    fuzz_typed(input);
  }
}

}  // namespace kernmill
