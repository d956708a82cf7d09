// The `args` of a user's kernel.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/parse/custom.hpp"

namespace kernmill {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A number, or an expression over params, that an element of this type can hold.
double read_element(const Field& field, DType dtype, const Scope& scope) {
  const double value = field.is_string() ? static_cast<double>(scope.value(field)) : field.number();
  const double stored = rounded(dtype, value);
  if (is_float(dtype) ? !std::isfinite(stored) : stored != value) {
    field.fail(fmt::format("{} does not fit the type {}", value, to_string(dtype)));
  }
  return value;
}

double read_init(const Field& field, DType dtype, const Scope& scope) {
  if (is_float(dtype) && field.is_string()) {
    constexpr std::array kSpecial{kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
    return kSpecial.at(field.choice({"inf", "-inf", "nan"}));
  }
  if (!field.is_number()) field.must_be("a number");
  const double value = read_element(field, dtype, scope);
  // Past 2^53 a double skips whole numbers. A type's two ends are reached all the same, by saturation.
  if (!is_float(dtype) && std::abs(value) >= 0x1p53 && value != rounded(dtype, value * 2)) {
    field.must_be("below 2^53 in size, or the least or greatest value of its type");
  }
  return value;
}

std::array<double, 2> read_range(const Field& field, DType dtype, const Scope& scope) {
  const std::vector<Field> ends = field.items(2, 2);
  const std::array range{read_element(ends[0], dtype, scope), read_element(ends[1], dtype, scope)};
  if (range[0] > range[1])
    field.fail(
        fmt::format("the range from {} to {} is empty; put the least value first", range[0], range[1]));
  return range;
}

CustomKernel::BufferArgument read_buffer(const Field& field, DType dtype, Scope& scope, CustomDraft& draft) {
  field.allow_only({"name", "role", "dtype", "shape", "init", "range", "value"});
  CustomKernel::BufferArgument buffer{
      .name = field.at("name").string(), .role = read_role(field.at("role")), .dtype = dtype};
  const bool is_read = buffer.role == Role::input || buffer.role == Role::inout;
  const Field shape = field.at("shape");
  for (const Field& size : shape.items(0, kMaxRank)) {
    buffer.shape.push_back(buffer.role == Role::scratch ? scope.expression(size)
                                                        : scope.fixed_expression(size));
  }
  if (const auto init = field.find("init")) {
    if (is_read)
      init->fail("only an output or a scratch buffer has an init value; the caller fills the others");
    buffer.init = read_init(*init, dtype, scope);
  }
  if (const auto range = field.find("range")) {
    if (!is_read) range->fail("only an input or an inout buffer has a range of test values");
    buffer.range = read_range(*range, dtype, scope);
  }
  if (buffer.role != Role::scratch) {
    const TensorDesc tensor = blaming(shape, [&] { return buffer.evaluate(scope.params()); });
    if (is_read) draft.inputs.push_back(tensor);
    if (buffer.role != Role::input) draft.outputs.push_back(tensor);
  }
  return buffer;
}

CustomKernel::ScalarArgument read_scalar(const Field& field, Scope& scope) {
  if (const auto shape = field.find("shape"))
    shape->fail("an argument has a shape, as a buffer, or a value, as a scalar, but not both");
  field.allow_only({"name", "role", "dtype", "value"});
  if (const auto role = field.find("role"); role && read_role(*role) != Role::input) {
    role->fail("a scalar is passed by value, so it can only be an input");
  }
  CustomKernel::ScalarArgument scalar{.name = field.at("name").string(),
                                      .dtype = field.at("dtype").dtype(&DTypeInfo::for_custom_kernels)};
  const Field value = field.at("value");
  if (is_float(scalar.dtype) && value.is_number()) {
    scalar.value = read_element(value, scalar.dtype, scope);
  } else if (scalar.dtype == DType::uint64 && value.is_number() && !value.is_integer()) {
    scalar.value = value.unsigned_integer();
  } else {
    const IntegerExpression expression = scope.expression(value);
    scalar.value = expression;
    if (scope.is_fixed(expression)) blaming(value, [&] { return scalar.evaluate(scope.params()); });
    if (is_float(scalar.dtype) && expression.names().empty())
      scalar.value = static_cast<double>(expression.number);
  }
  return scalar;
}

CustomKernel::BufferArgument read_local(const Field& field, DType dtype, Scope& scope) {
  field.allow_only({"name", "role", "dtype", "shape"});
  CustomKernel::BufferArgument local{
      .name = field.at("name").string(), .role = Role::scratch, .dtype = dtype};
  for (const Field& size : field.at("shape").items(0, kMaxRank))
    local.shape.push_back(scope.expression(size));
  return local;
}

}  // namespace

bool is_local(const Field& argument) {
  const auto role = argument.find("role");
  const Names roles{"input", "output", "scratch", "inout", "local"};
  return role && roles.at(role->choice(roles)) == "local";
}

void read_arguments(const Field& field, DType default_dtype, Scope& scope, CustomKernel& kernel,
                    CustomDraft& draft) {
  std::set<std::string> names;
  for (const Field& argument : field.items(0, kMaxListLength)) {
    const size_t position = names.size();
    const Field name = argument.at("name");
    check_identifier(name, name.string());
    if (!names.insert(name.string()).second) name.fail("two arguments have the name " + quote(name.string()));
    const auto own_dtype = argument.find("dtype");
    const DType dtype = own_dtype ? own_dtype->dtype(&DTypeInfo::for_custom_kernels) : default_dtype;
    if (is_local(argument)) {
      kernel.locals[position] = read_local(argument, dtype, scope);
    } else if (argument.find("value")) {
      kernel.args.emplace_back(read_scalar(argument, scope));
    } else {
      kernel.args.emplace_back(read_buffer(argument, dtype, scope, draft));
    }
  }
  if (draft.outputs.empty())
    field.fail("no argument has the role output or inout, so there is no result to check");
}

}  // namespace kernmill
