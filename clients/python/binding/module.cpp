// The module kernmill._binding. Its functions are described in kernmill/_binding.pyi.

#include "clients/python/binding/interpreter.hpp"
// Python.h comes first.

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <nlohmann/json.hpp>

#include "clients/python/binding/runner.hpp"
#include "runner/local_device.hpp"
#include "runner/model.hpp"

namespace kernmill::python {
namespace {

struct Source {
  std::shared_ptr<runner::PlanSource> plans;
  std::optional<client::Connection> daemon;
};

template <class T>
constexpr const char* kCapsuleName = nullptr;
template <>
constexpr const char* kCapsuleName<Source> = "kernmill.Source";
template <>
constexpr const char* kCapsuleName<Runner> = "kernmill.Runner";

template <class T>
Object wrap(std::unique_ptr<T> value) {
  Object capsule = Object::take(PyCapsule_New(value.get(), kCapsuleName<T>, [](PyObject* dying) {
    delete static_cast<T*>(PyCapsule_GetPointer(dying, kCapsuleName<T>));
  }));
  std::ignore = value.release();
  return capsule;
}

template <class T>
T& unwrap(PyObject* capsule) {
  void* value = PyCapsule_GetPointer(capsule, kCapsuleName<T>);
  if (value == nullptr) throw PythonError();
  return *static_cast<T*>(value);
}

template <class T>
std::optional<T> unless_none(PyObject* number, auto convert) {
  if (number == Py_None) return std::nullopt;
  const T value = convert(number);
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return value;
}

/// From a kernmill._runner.Options.
runner::ModelOptions read_options(PyObject* tuple) {
  const char* device = nullptr;
  const char* tune = nullptr;
  PyObject* budget_s = nullptr;
  PyObject* max_scratch_bytes = nullptr;
  int resizable = 0;
  int frozen = 0;
  unpack(tuple, "ssOOpp", &device, &tune, &budget_s, &max_scratch_bytes, &resizable, &frozen);
  return {.device = std::string_view(device) == "auto" ? "" : device,
          .tune = tune,
          .budget_s = unless_none<double>(budget_s, PyFloat_AsDouble),
          .max_scratch_bytes = unless_none<int64_t>(max_scratch_bytes, PyLong_AsLongLong),
          .resizable = resizable != 0,
          .frozen = frozen != 0};
}

Object open_daemon(PyObject* /*module*/, PyObject* arguments) {
  const char* url = nullptr;
  const char* token = nullptr;
  const char* ca_file = nullptr;
  PyObject* timeout_s = nullptr;
  const char* tag = nullptr;
  const char* program = nullptr;
  unpack(arguments, "ssyOsy", &url, &token, &ca_file, &timeout_s, &tag, &program);
  const client::Connection daemon(
      {url, token, ca_file, unless_none<double>(timeout_s, PyFloat_AsDouble), tag},
      {.path = program, .starts = true});
  return wrap(std::make_unique<Source>(Source{runner::open_daemon(daemon), daemon}));
}

Object open_bundle(PyObject* /*module*/, PyObject* arguments) {
  const char* file = nullptr;
  const char* trusted_keys = nullptr;
  unpack(arguments, "yy", &file, &trusted_keys);
  auto source = std::make_unique<Source>();
  {
    const WithoutGil unlocked;
    source->plans = runner::open_bundle(file, trusted_keys);
  }
  return wrap(std::move(source));
}

Object get(PyObject* /*module*/, PyObject* arguments) {
  PyObject* source = nullptr;
  const char* path = nullptr;
  unpack(arguments, "Os", &source, &path);
  const client::Connection& daemon = unwrap<Source>(source).daemon.value();
  return to_python([&] {
    const WithoutGil unlocked;
    return dump_json(
        daemon.send("GET", path, nullptr, {.meanwhile = check_signals, .retries = client::kRetries}));
  }());
}

Object device_names(PyObject* /*module*/, PyObject* backend) {
  const Backend kind = text_of(backend) == "cuda" ? Backend::cuda : Backend::opencl;
  const std::vector<DeviceInfo> devices = [&] {
    const WithoutGil unlocked;
    return runner::LocalDevice::list(kind);
  }();
  return tuple_of(devices, [](const DeviceInfo& device) { return to_python(device.name); });
}

Object create(PyObject* /*module*/, PyObject* arguments) {
  PyObject* source = nullptr;
  const char* workload = nullptr;
  PyObject* weights = nullptr;
  PyObject* options = nullptr;
  unpack(arguments, "OsO!O!", &source, &workload, &PyDict_Type, &weights, &PyTuple_Type, &options);
  return wrap(std::make_unique<Runner>(unwrap<Source>(source).plans, runner::ModelSpec{.workload = workload},
                                       weights, read_options(options)));
}

Object load(PyObject* /*module*/, PyObject* arguments) {
  PyObject* source = nullptr;
  const char* folder = nullptr;
  const char* math = nullptr;
  PyObject* options = nullptr;
  unpack(arguments, "OyzO!", &source, &folder, &math, &PyTuple_Type, &options);
  runner::ModelSpec spec;
  {
    const WithoutGil unlocked;
    spec = runner::read_model_folder(folder);
    if (math != nullptr) {
      auto workload = nlohmann::ordered_json::parse(spec.workload, nullptr, true, /*ignore_comments=*/true);
      workload["math"] = math;
      spec.workload = workload.dump();
    }
  }
  return wrap(std::make_unique<Runner>(unwrap<Source>(source).plans, std::move(spec), nullptr,
                                       read_options(options)));
}

Object names(PyObject* /*module*/, PyObject* capsule) {
  const runner::Model& model = unwrap<Runner>(capsule).model();
  const Object inputs =
      tuple_of(model.inputs(), [](const auto& each) { return to_python(each.tensor.name); });
  const Object outputs = tuple_of(model.outputs(), [](const auto& each) { return to_python(each.name); });
  const Object sizes = tuple_of(model.ranges(), [](const auto& each) { return to_python(each.first); });
  return Object::take(PyTuple_Pack(3, inputs.get(), outputs.get(), sizes.get()));
}

Object run(PyObject* /*module*/, PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* inputs = nullptr;
  PyObject* outputs = nullptr;
  PyObject* sizes = nullptr;
  PyObject* whole = Py_None;
  unpack(arguments, "OO!|O!O!O", &capsule, &PyTuple_Type, &inputs, &PyTuple_Type, &outputs, &PyDict_Type,
         &sizes, &whole);
  return unwrap<Runner>(capsule).run(inputs, outputs, sizes, whole);
}

Object answer(PyObject* /*module*/, PyObject* arguments) {
  PyObject* capsule = nullptr;
  const char* known_id = nullptr;
  unpack(arguments, "Os", &capsule, &known_id);
  runner::Model& model = unwrap<Runner>(capsule).model();
  const std::shared_ptr<const runner::ServedPlan> plan = [&] {
    const WithoutGil unlocked;
    return model.plan();
  }();
  return plan->id == known_id ? Object::none() : to_python(plan->answer);
}

Object freeze(PyObject* /*module*/, PyObject* arguments) {
  PyObject* capsule = nullptr;
  int frozen = 0;
  unpack(arguments, "Op", &capsule, &frozen);
  unwrap<Runner>(capsule).freeze(frozen != 0);
  return Object::none();
}

}  // namespace
}  // namespace kernmill::python

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): Python looks for this name.
PyMODINIT_FUNC PyInit__binding() {
  namespace py = kernmill::python;
  static PyMethodDef functions[] = {
      {"open_daemon", py::exported<py::open_daemon>, METH_VARARGS},
      {"open_bundle", py::exported<py::open_bundle>, METH_VARARGS},
      {"get", py::exported<py::get>, METH_VARARGS},
      {"device_names", py::exported<py::device_names>, METH_O},
      {"create", py::exported<py::create>, METH_VARARGS},
      {"load", py::exported<py::load>, METH_VARARGS},
      {"names", py::exported<py::names>, METH_O},
      {"run", py::exported<py::run>, METH_VARARGS},
      {"answer", py::exported<py::answer>, METH_VARARGS},
      {"freeze", py::exported<py::freeze>, METH_VARARGS},
      {},
  };
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "kernmill._binding", nullptr, -1, functions};
  return PyModule_Create(&definition);
}
