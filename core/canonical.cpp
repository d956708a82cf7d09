#include "core/canonical.hpp"

#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace kernmill {
namespace {

void write_window(Json& json, const Window& window, Layout layout) {
  json["layout"] = layout == Layout::nchw ? "nchw" : "nhwc";
  json["stride"] = window.stride;
  json["dilation"] = window.dilation;
  json["padding"] = {window.pad_begin[0], window.pad_begin[1], window.pad_end[0], window.pad_end[1]};
}

void write_epilogue(Json& json, const std::optional<Expression>& epilogue) {
  if (epilogue) json["epilogue"] = epilogue->text();
}

void write(Json& json, const Convolution& op) {
  write_window(json, op.window, op.layout);
  write_epilogue(json, op.epilogue);
  json["groups"] = op.groups;
  if (op.kind == Convolution::Kind::transpose) json["output_padding"] = op.output_padding;
}

void write(Json& json, const Dense& op) { write_epilogue(json, op.epilogue); }

void write(Json& json, const Matmul& op) {
  write_epilogue(json, op.epilogue);
  json["transpose_a"] = op.transpose_a;
  json["transpose_b"] = op.transpose_b;
}

void write(Json& json, const Elementwise& op) { json["expr"] = op.expr.text(); }

void write(Json& json, const Reduce& op) {
  json["reduction"] = std::array{"sum", "mean", "max", "min"}.at(static_cast<size_t>(op.kind));
  if (!op.axes.empty()) json["axes"] = op.axes;
  json["keepdims"] = op.keepdims;
  json["expr"] = op.expr.text();
}

void write(Json& json, const Softmax& op) {
  json["axis"] = op.axis;
  json["log"] = op.log;
}

void write(Json& json, const Norm& op) {
  json["axis"] = op.axis;
  json["epsilon"] = op.epsilon;
}

void write(Json& json, const Pool& op) {
  write_window(json, op.window, op.layout);
  json["mode"] = op.mode == Pool::Mode::max ? "max" : "avg";
  json["kernel"] = op.window.kernel;
  json["ceil_mode"] = op.ceil_mode;
  if (op.mode == Pool::Mode::avg) json["count_include_pad"] = op.count_include_pad;
}

void write(Json& json, const Transpose& op) { json["perm"] = op.perm; }

Json write_value(const IntegerExpression& expression) {
  return expression.op == IntegerExpression::Op::number ? Json(expression.number) : Json(expression.text());
}

Json write_value(double real) { return std::isfinite(real) ? Json(real) : Json(fmt::format("{}", real)); }

Json write_value(uint64_t whole) { return whole; }

Json write_values(const std::vector<IntegerExpression>& expressions) {
  Json list = Json::array();
  for (const IntegerExpression& expression : expressions) list.push_back(write_value(expression));
  return list;
}

void write(Json& json, const CustomKernel::BufferArgument& buffer) {
  json["role"] = to_string(buffer.role);
  json["shape"] = write_values(buffer.shape);
  if (buffer.init) json["init"] = write_value(*buffer.init);
  if (buffer.range) json["range"] = *buffer.range;
}

void write(Json& json, const CustomKernel::ScalarArgument& scalar) {
  json["value"] = std::visit([](const auto& value) { return write_value(value); }, scalar.value);
}

void write(Json& json, const CustomKernel& op) {
  json["kernel"] = op.kernel;
  for (const auto& [backend, text] : op.source) json["source"][to_string(backend)] = text;
  if (!op.headers.empty()) json["headers"] = op.headers;
  if (!op.options.empty()) json["options"] = op.options;
  if (!op.params.empty()) json["params"] = config_to_json(op.params);
  for (const auto& [knob, values] : op.knobs) {
    for (const KnobValue& value : values) json["knobs"][knob].push_back(knob_value_to_json(value));
  }
  if (!op.constraints.empty()) json["constraints"] = write_values(op.constraints);
  for (const CustomKernel::Argument& argument : op.args) {
    std::visit(
        [&entry = json["args"].emplace_back()](const auto& held) {
          entry["name"] = held.name;
          entry["dtype"] = to_string(held.dtype);
          write(entry, held);
        },
        argument);
  }
  for (const auto& [position, local] : op.locals) {
    const Json entry{{"name", local.name},
                     {"dtype", to_string(local.dtype)},
                     {"role", "local"},
                     {"shape", write_values(local.shape)}};
    json["args"].insert(json["args"].begin() + static_cast<ptrdiff_t>(position), entry);
  }
  json["grid"] = write_values(op.grid);
  json["block"] = write_values(op.block);
  json["shared_bytes"] = write_value(op.shared_bytes);
  if (op.tolerance) json["tolerance"] = *op.tolerance;
  if (op.reference) json["reference"] = canonical_json(*op.reference);
}

}  // namespace

Json canonical_json(const Workload& workload) {
  Json json = Json::object();
  json["op"] = workload.op_name();
  std::visit([&json](const auto& op) { write(json, op); }, workload.op());
  if (std::holds_alternative<CustomKernel>(workload.op())) return json;

  json["dtype"] = to_string(workload.dtype());
  if (workload.allows_tf32()) json["math"] = "tf32";
  Json& inputs = json["inputs"];
  for (const Tensor& input : workload.inputs()) inputs[input.name] = input.shape;
  if (workload.op_name() == "conv2d_grad") {
    inputs.erase("dy");
    for (const Tensor& output : workload.outputs()) json["outputs"].push_back(output.name);
  }
  return json;
}

Json without_sizes(Json canonical) {
  if (canonical.contains("inputs")) {
    for (Json& shape : canonical["inputs"]) shape = shape.size();
  }
  // "same" resolves to other numbers at other sizes.
  canonical.erase("padding");
  if (canonical.contains("params")) {
    for (Json& value : canonical["params"]) value = nullptr;
  }
  if (canonical.contains("args")) {
    for (Json& argument : canonical["args"]) argument.erase("range");  // It may follow from the params.
  }
  if (canonical.contains("reference"))
    canonical["reference"] = without_sizes(std::move(canonical["reference"]));
  return canonical;
}

}  // namespace kernmill
