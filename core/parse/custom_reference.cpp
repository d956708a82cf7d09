// The `reference` of a user's kernel.

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/parse/custom.hpp"

namespace kernmill {
namespace {

/// A built-in reference's sizes may be expressions. It has the kernel's dtype unless it names one.
void resolve_built_in(const Field& field, const Scope& scope, DType dtype, Json& resolved) {
  if (!field.find("dtype") && is_float(dtype) && info_of(dtype).for_operators)
    resolved["dtype"] = to_string(dtype);
  if (const auto ranges = field.find("ranges"))
    ranges->fail("a reference has no ranges; its sizes follow from the params");
  const auto inputs = field.find("inputs");
  if (!inputs) return;
  for (const Field& input : inputs->members(kMaxInputs)) {
    Shape shape;
    for (const Field& size : (input.is_object() ? input.at("shape") : input).items(0, kMaxRank))
      shape.push_back(scope.value(size));
    Json& described = resolved["inputs"][input.name()];
    (input.is_object() ? described["shape"] : described) = shape;
  }
}

/// A reference kernel inherits the params, and the ranges that make the test values safe to use.
void resolve_custom(const Field& field, const Scope& scope, const CustomKernel& kernel, Json& resolved) {
  resolved["params"] = config_to_json(scope.params());
  if (const auto params = field.find("params")) {
    for (const Field& param : params->members(kMaxListLength))
      resolved["params"][param.name()] = scope.value(param);
  }
  const std::vector<Field> arguments = field.at("args").items(0, kMaxListLength);
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const CustomKernel::Argument& own : kernel.args) {
      const auto* buffer = std::get_if<CustomKernel::BufferArgument>(&own);
      if (buffer != nullptr && buffer->range && buffer->name == arguments[i].at("name").string() &&
          arguments[i].find("shape") && !is_local(arguments[i]) &&
          read_role(arguments[i].at("role")) != Role::output) {
        resolved["args"][i]["range"] = *buffer->range;
      }
    }
  }
}

void check_among(const Field& field, const TensorDesc& tensor, const std::vector<TensorDesc>& own,
                 std::string_view kind, bool same_dtype) {
  const auto match = std::ranges::find(own, tensor.name, &TensorDesc::name);
  if (match == own.end()) {
    Names names;
    for (const TensorDesc& other : own) names.emplace_back(other.name);
    field.fail(fmt::format("the reference has the {0} {1}, but the kernel's {0}s are: {2}", kind,
                           quote(tensor.name), fmt::join(names, ", ")));
  }
  if (element_count(match->shape) != element_count(tensor.shape)) {
    field.fail(fmt::format("{} is {} in the reference, but {} in the kernel", tensor.name,
                           to_string(tensor.shape), to_string(match->shape)));
  }
  if (!tensor.strides.empty())
    field.fail(fmt::format("{} has strides in the reference, but a kernel's buffers are dense", tensor.name));
  if (same_dtype && match->dtype != tensor.dtype) {
    field.fail(fmt::format("{} is {} in the reference, but {} in the kernel", tensor.name,
                           to_string(tensor.dtype), to_string(match->dtype)));
  }
}

}  // namespace

std::shared_ptr<const Workload> read_reference(const Field& field, const Scope& scope,
                                               const CustomKernel& kernel, const CustomDraft& draft) {
  const bool is_custom = lower_case(field.at("op").string()) == "custom";
  Json resolved = field.json();
  if (is_custom) {
    resolve_custom(field, scope, kernel, resolved);
  } else {
    resolve_built_in(field, scope, draft.outputs.front().dtype, resolved);
  }
  auto reference = std::make_shared<const Workload>(Workload::parse_reference(
      resolved, field.pointer(), draft.outputs.size() == 1 ? draft.outputs.front().name : "out"));

  for (const TensorDesc& input : reference->used_inputs())
    check_among(field, input, draft.inputs, "input", is_custom);
  for (const TensorDesc& output : reference->outputs())
    check_among(field, output, draft.outputs, "result", is_custom);
  for (const TensorDesc& output : draft.outputs) {
    if (std::ranges::count(reference->outputs(), output.name, &TensorDesc::name) == 0) {
      field.fail(
          fmt::format("the reference does not give {}, so nothing would check it; if it is only working "
                      "space, make its role scratch",
                      quote(output.name)));
    }
  }
  return reference;
}

}  // namespace kernmill
