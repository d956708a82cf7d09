#include "clients/python/binding/runner.hpp"

#include <string>
#include <utility>

#include <fmt/core.h>

namespace kernmill::python {
namespace {

using runner::Tensor;

/// None past its end.
PyObject* item_of(PyObject* tuple, size_t index) {
  const auto position = static_cast<Py_ssize_t>(index);
  return tuple != nullptr && position < PyTuple_Size(tuple) ? PyTuple_GetItem(tuple, position) : Py_None;
}

PyObject* first_array(PyObject* inputs, PyObject* outputs) {
  for (PyObject* tuple : {inputs, outputs}) {
    for (Py_ssize_t index = 0; tuple != nullptr && index < PyTuple_Size(tuple); ++index) {
      if (PyObject* array = PyTuple_GetItem(tuple, index); array != Py_None) return array;
    }
  }
  return Py_None;
}

/// It has the shape that the workload states, and points into `desc`.
Tensor part_of(const Tensor& whole, PyObject* offset, const TensorDesc& desc) {
  int overflow = 0;  // It then gives -1.
  const int64_t start = PyLong_AsLongLongAndOverflow(offset, &overflow);
  if (whole.ndim != 1 || (whole.strides != nullptr && whole.strides[0] != 1) || start < 0 ||
      start > whole.shape[0] - element_count(desc.shape)) {
    throw runner::ArgumentError(fmt::format("`{}` does not lie within a dense vector", desc.name));
  }
  Tensor part = runner::view_of(desc, whole.data, whole.device);
  part.dtype = whole.dtype;
  part.strides = nullptr;
  part.byte_offset = whole.byte_offset + start * size_of(desc.dtype);
  return part;
}

/// The names point into the dict.
std::vector<kernmill_size> read_sizes(PyObject* dict) {
  std::vector<kernmill_size> sizes;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; dict != nullptr && PyDict_Next(dict, &position, &name, &value) != 0;) {
    int overflow = 0;  // It then gives -1, which no range has.
    sizes.push_back({PyUnicode_AsUTF8AndSize(name, nullptr), PyLong_AsLongLongAndOverflow(value, &overflow)});
    if (PyErr_Occurred() != nullptr) throw PythonError();
  }
  return sizes;
}

}  // namespace

Runner::Runner(std::shared_ptr<runner::PlanSource> source, runner::ModelSpec spec, PyObject* weights,
               runner::ModelOptions options)
    : source_(std::move(source)), spec_(std::move(spec)), options_(std::move(options)) {
  PyObject* key = nullptr;
  PyObject* weight = nullptr;
  for (Py_ssize_t position = 0; weights != nullptr && PyDict_Next(weights, &position, &key, &weight) != 0;) {
    const std::string name = text_of(key);
    PyObject* array = nullptr;
    unsigned long long content_id = 0;
    unpack(weight, "OK", &array, &content_id);
    spec_.weights.push_back({name, weights_.view(array, name, /*is_written=*/false), content_id});
  }
  options_.while_waiting = check_signals;
  {
    const WithoutGil unlocked;
    model_ = std::make_unique<runner::Model>(source_, spec_, options_);
  }
  factories_.resize(model_->outputs().size());
}

Runner::~Runner() {
  const WithoutGil unlocked;
  elsewhere_.clear();
  model_.reset();
}

runner::Model& Runner::model_on(kernmill_device device) {
  if (device.type != KERNMILL_CUDA || !home_ || home_->type != KERNMILL_CUDA || home_->id == device.id) {
    return *model_;
  }
  if (const auto found = elsewhere_.find(device.id); found != elsewhere_.end()) return *found->second;

  runner::ModelOptions options = options_;
  options.device.clear();
  options.local_device = fmt::format("cuda:{}", device.id);
  std::unique_ptr<runner::Model> model;
  {
    const WithoutGil unlocked;
    model = std::make_unique<runner::Model>(source_, spec_, std::move(options));
  }
  return *elsewhere_.try_emplace(device.id, std::move(model)).first->second;
}

Object Runner::run(PyObject* inputs, PyObject* outputs, PyObject* sizes, PyObject* whole) {
  const bool has_parts = whole != Py_None;
  Arrays arrays(has_parts ? whole : first_array(inputs, outputs));
  const Tensor whole_tensor = arrays.view(whole, "whole", /*is_written=*/false);
  runner::Model& model = model_on(arrays.device());
  const std::vector<runner::InputInfo>& input_infos = model.inputs();
  const std::vector<runner::OutputInfo>& output_infos = model.outputs();

  std::vector<Tensor> tensors(input_infos.size() + output_infos.size());
  const std::span<Tensor> input_tensors = std::span(tensors).first(input_infos.size());
  const std::span<Tensor> output_tensors = std::span(tensors).last(output_infos.size());
  for (size_t index = 0; index < input_infos.size(); ++index) {
    const runner::InputInfo& info = input_infos[index];
    PyObject* input = item_of(inputs, index);
    input_tensors[index] = has_parts && PyLong_Check(input) && !info.is_written
                               ? part_of(whole_tensor, input, info.tensor)
                               : arrays.view(input, info.tensor.name, info.is_written);
  }
  for (size_t index = 0; index < output_infos.size(); ++index) {
    output_tensors[index] =
        arrays.view(item_of(outputs, index), output_infos[index].name, /*is_written=*/true);
  }

  const std::vector<kernmill_size> named_sizes = read_sizes(sizes);
  runner::CallOptions options{.stream = arrays.stream(),
                              .allocator = arrays.allocator(),
                              .sizes = named_sizes,
                              .outputs = output_tensors};
  const runner::PreparedCall call = [&] {
    const WithoutGil unlocked;
    return model.prepare(input_tensors, options);
  }();
  if (!home_) home_ = call.device();

  Object results = Object::take(PyTuple_New(static_cast<Py_ssize_t>(output_infos.size())));
  for (size_t index = 0; index < output_infos.size(); ++index) {
    const runner::OutputInfo& info = output_infos[index];
    Object result = Object::share(info.input ? item_of(inputs, *info.input) : item_of(outputs, index));
    if (!info.input && result.get() == Py_None) {
      result = arrays.allocate(call.outputs()[index], factories_[index]);
      output_tensors[index] = arrays.view(result.get(), info.name, /*is_written=*/true);
    }
    PyTuple_SetItem(results.get(), static_cast<Py_ssize_t>(index), result.release());
  }

  options.wait = arrays.needs_wait();
  {
    const WithoutGil unlocked;
    call.launch(input_tensors, output_tensors, options);
  }
  return results;
}

void Runner::freeze(bool frozen) {
  options_.frozen = frozen;
  std::vector<runner::Model*> models{model_.get()};
  for (const auto& [ordinal, model] : elsewhere_) models.push_back(model.get());
  const WithoutGil unlocked;
  for (runner::Model* model : models) model->freeze(frozen);
}

}  // namespace kernmill::python
