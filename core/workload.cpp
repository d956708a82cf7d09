#include "core/workload.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "core/canonical.hpp"
#include "core/digest.hpp"
#include "core/parse/draft.hpp"

namespace kernmill {
namespace {

struct OperatorEntry {
  std::string_view name;
  Draft (*read)(const Field& workload, Setting setting);
  bool contracts = false;
};

constexpr auto kOperators = std::to_array<OperatorEntry>({
    {"conv2d", read_conv2d, true},
    {"conv2d_transpose", read_conv2d_transpose, true},
    {"conv2d_grad", read_conv2d_grad, true},
    {"dense", read_dense, true},
    {"matmul", read_matmul, true},
    {"elementwise", read_elementwise},
    {"reduce", read_reduce},
    {"softmax", read_softmax},
    {"layer_norm", read_layer_norm},
    {"rms_norm", read_rms_norm},
    {"pool2d", read_pool2d},
    {"transpose", read_transpose},
    {"custom", read_custom},
});

const OperatorEntry& read_operator(const Field& workload) {
  Names names(kOperators.size());
  std::ranges::transform(kOperators, names.begin(), &OperatorEntry::name);
  return kOperators.at(workload.at("op").choice(names));
}

DType read_dtype(const Field& workload, const OperatorEntry& entry) {
  const auto field = workload.find("dtype");
  if (!field) return DType::float32;
  if (entry.read == read_custom) return field->dtype();
  const std::optional<DType> dtype = dtype_named(field->string());
  if (dtype && *dtype <= DType::bfloat16) return *dtype;
  if (lower_case(field->string()) == "tf32")
    field->fail(R"(tf32 is not a dtype; use float32 with "math": "tf32")");
  field->must_be("float32, float16 or bfloat16");
}

bool asks_for_tf32(const Field& workload) {
  const auto math = workload.find("math");
  return math && math->choice({"strict", "tf32"}) == 1;
}

const Tensor* find_tensor(const std::vector<Tensor>& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

}  // namespace

Workload::Workload(const Field& field, bool is_reference) {
  const OperatorEntry& entry = read_operator(field);
  Draft draft = entry.read(field, {read_dtype(field, entry), is_reference});
  op_ = std::move(draft.op);
  op_name_ = entry.name;
  inputs_ = std::move(draft.inputs);
  outputs_ = std::move(draft.outputs);
  batch_axes_ = std::move(draft.batch_axes);
  dtype_ = outputs_.front().dtype;
  allows_tf32_ = asks_for_tf32(field) && entry.contracts && dtype_ == DType::float32;

  Json canonical = canonical_json(*this);
  text_ = dump_json(canonical);
  key_ = sha256("workload 1\n" + text_);
  sizeless_key_ = sha256("sizeless workload 1\n" + dump_json(without_sizes(std::move(canonical))));
}

Workload Workload::parse(const Json& json, const std::string& pointer) {
  return {Field(json, ErrorCode::invalid_workload, pointer), false};
}

Workload Workload::parse_reference(const Json& json, const std::string& pointer, std::string_view result) {
  Workload reference(Field(json, ErrorCode::invalid_workload, pointer), true);
  if (!std::holds_alternative<CustomKernel>(reference.op_) && reference.outputs_.front().name == "out") {
    reference.outputs_.front().name = result;
  }
  return reference;
}

const Tensor* Workload::input(std::string_view name) const { return find_tensor(inputs_, name); }

std::vector<Tensor> Workload::used_inputs() const {
  std::set<std::string> used;
  std::visit(
      [&]<class Op>(const Op& op) {
        if constexpr (requires { op.expr; }) {
          used = op.expr.inputs();
        } else if constexpr (requires { op.epilogue; }) {
          if (op.epilogue) used = op.epilogue->inputs();
          if (op_name_ == "conv2d_grad") {
            for (const Tensor& output : outputs_) used.insert({"dy", output.name == "dx" ? "w" : "x"});
          } else {
            used.insert({inputs_[0].name, inputs_[1].name, "bias"});
          }
        } else {
          for (const Tensor& tensor : inputs_) used.insert(tensor.name);
        }
      },
      op_);
  std::vector<Tensor> tensors = inputs_;
  std::erase_if(tensors, [&](const Tensor& tensor) { return !used.contains(tensor.name); });
  return tensors;
}

std::vector<int64_t> Workload::sizes() const {
  std::vector<int64_t> sizes;
  if (const auto* custom = std::get_if<CustomKernel>(&op_)) {
    for (const auto& [name, value] : custom->params) sizes.push_back(std::get<int64_t>(value));
    return sizes;
  }
  for (const Tensor& tensor : inputs_) sizes.insert(sizes.end(), tensor.shape.begin(), tensor.shape.end());
  const auto add_padding = [&sizes](const Window& window) {
    sizes.insert(sizes.end(),
                 {window.pad_begin[0], window.pad_begin[1], window.pad_end[0], window.pad_end[1]});
  };
  if (const auto* convolution = std::get_if<Convolution>(&op_)) add_padding(convolution->window);
  if (const auto* pool = std::get_if<Pool>(&op_)) add_padding(pool->window);
  return sizes;
}

std::optional<int64_t> Workload::batch() const {
  for (const Tensor& tensor : inputs_) {
    if (const auto axis = batch_axis(tensor.name)) return tensor.shape[static_cast<size_t>(*axis)];
  }
  return std::nullopt;
}

std::optional<int> Workload::batch_axis(std::string_view tensor) const {
  const auto found = batch_axes_.find(tensor);
  return found == batch_axes_.end() ? std::nullopt : std::optional(found->second);
}

Workload Workload::with_batch(int64_t batch) const {
  if (batch_axes_.empty()) throw std::logic_error("this workload has no batch");
  Json json = canonical_json(*this);
  Json& inputs = json["inputs"];
  for (const auto& [name, axis] : batch_axes_) {
    if (inputs.contains(name)) inputs[name][static_cast<size_t>(axis)] = batch;
  }
  return parse(json);
}

Workload Workload::only(std::string_view output) const {
  if (find_tensor(outputs_, output) == nullptr || std::holds_alternative<CustomKernel>(op_)) {
    throw std::logic_error("no built-in workload computes just " + std::string(output));
  }
  if (outputs_.size() == 1) return *this;
  Json json = canonical_json(*this);
  json["outputs"] = Json::array({output});
  return parse(json);
}

bool is_custom(const Workload& workload) { return std::holds_alternative<CustomKernel>(workload.op()); }

}  // namespace kernmill
