#include "core/plan_formulas.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"

namespace kernmill {
namespace {

/// Launchers in other languages need to know no more than these.
bool is_arithmetic(const IntegerExpression& expression) {
  using enum IntegerExpression::Op;
  static constexpr std::array kOps{number, name, negate, add, subtract, multiply, divide, ceil_div, min, max};
  return std::ranges::count(kOps, expression.op) > 0 &&
         std::ranges::all_of(expression.operands, is_arithmetic);
}

/// Uses up the formulas of one buffer or launch.
class Evaluation {
 public:
  Evaluation(Formulas formulas, const Config& sizes, const std::string& owner)
      : formulas_(std::move(formulas)), sizes_(sizes), owner_(owner) {}

  /// Leaves a number that has no formula as it is.
  void set(const std::string& pointer, int64_t& number, int64_t min, int64_t max = kMaxElements) {
    const auto taken = formulas_.extract(pointer);
    if (!taken) return;
    try {
      number = taken.mapped().evaluate(sizes_);
    } catch (const Error& error) {
      fail(pointer, error.what());
    }
    if (number < min || number > max)
      fail(pointer, fmt::format("{} is {}, which is out of range", quote(taken.mapped().text()), number));
  }

  void set_each(const std::string& pointer, std::span<int64_t> numbers, int64_t min) {
    for (size_t i = 0; i < numbers.size(); ++i) set(fmt::format("{}/{}", pointer, i), numbers[i], min);
  }

  void set(const std::string& pointer, Scalar& scalar) {
    const std::string own = fmt::format("{}/{}", pointer, to_string(scalar.dtype));
    if (is_float(scalar.dtype) || !formulas_.contains(own)) return;
    auto& value = std::get<int64_t>(scalar.value);
    set(own, value, INT64_MIN, INT64_MAX);
    if (!can_hold(scalar.dtype, value))
      fail(own, fmt::format("an argument is {}, which is no {}", value, to_string(scalar.dtype)));
  }

  void finish() const {
    if (!formulas_.empty())
      throw std::logic_error("a plan may have no formula at " + formulas_.begin()->first);
  }

  [[noreturn]] void fail(const std::string& pointer, const std::string& cause) const {
    throw Error(ErrorCode::invalid_request, fmt::format("with {}: {}", to_string(sizes_), cause),
                owner_ + pointer);
  }

 private:
  Formulas formulas_;
  const Config& sizes_;
  const std::string& owner_;
};

}  // namespace

void write_formulas(const Formulas& formulas, Json& json) {
  for (const auto& [pointer, formula] : formulas) json.at(Json::json_pointer(pointer)) = formula.text();
}

int64_t FormulaReader::integer(const Field& field, int64_t min) {
  if (!is_formula(field)) return field.integer(min);
  IntegerExpression formula;
  int64_t value = 0;
  try {
    formula = IntegerExpression::parse(field.string(), field.pointer());
    value = formula.evaluate(largest_sizes(ranges_));
  } catch (const Error& error) {
    field.fail(error.what());
  }
  if (!is_arithmetic(formula)) field.must_be("a formula made with + - * /, ceil_div, min and max");
  if (value < min) field.must_be(fmt::format("at least {} at the largest sizes", min));
  formulas_[field.pointer().substr(owner_.pointer().size())] = std::move(formula);
  return value;
}

Buffer evaluated(Buffer buffer, const Config& sizes, const std::string& pointer) {
  if (buffer.formulas.empty()) return buffer;
  Evaluation evaluation(std::exchange(buffer.formulas, {}), sizes, pointer);
  TensorDesc& tensor = buffer.tensor;
  int64_t bytes = tensor.bytes();
  evaluation.set_each("/shape", tensor.shape, 0);
  evaluation.set_each("/strides", tensor.strides, 0);
  evaluation.set("/bytes", bytes, 0, INT64_MAX);
  evaluation.finish();
  if (!within_size_limit(tensor.shape) || !span_of(tensor.shape, tensor.effective_strides()))
    evaluation.fail("/shape", quote(tensor.name) + " is past the limit on a tensor's elements");
  if (bytes != tensor.bytes()) {
    evaluation.fail("/bytes", fmt::format("{} has {} bytes, but needs {} by its shape and dtype",
                                          quote(tensor.name), bytes, tensor.bytes()));
  }
  return buffer;
}

Launch evaluated(Launch launch, const Config& sizes, const std::string& pointer) {
  Evaluation evaluation(std::exchange(launch.formulas, {}), sizes, pointer);
  evaluation.set_each("/grid", launch.grid, 0);
  for (size_t i = 0; i < launch.args.size(); ++i) {
    if (auto* scalar = std::get_if<Scalar>(&launch.args[i])) {
      evaluation.set(fmt::format("/args/{}", i), *scalar);
    } else if (auto* map = std::get_if<TensorMap>(&launch.args[i])) {
      evaluation.set_each(fmt::format("/args/{}/tensor_map/global_dim", i), map->global_dim, 0);
      evaluation.set_each(fmt::format("/args/{}/tensor_map/global_strides", i), map->global_strides, 0);
    }
  }
  evaluation.finish();
  return launch;
}

}  // namespace kernmill
