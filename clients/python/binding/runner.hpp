#pragma once

#include "clients/python/binding/interpreter.hpp"
// Python.h comes first.

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "clients/python/binding/arrays.hpp"
#include "runner/model.hpp"

namespace kernmill::python {

/// A runner::Model that is called with Python's arrays. The GIL guards its own members.
class Runner {
 public:
  /// `weights` is null, or a dict of a NumPy array and a content id for each name. May wait for the source.
  Runner(std::shared_ptr<runner::PlanSource> source, runner::ModelSpec spec, PyObject* weights,
         runner::ModelOptions options);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// That of the first call's device.
  runner::Model& model() { return *model_; }

  /// `inputs` and `outputs` are tuples in the model's order. They may end early, and have None for an array
  /// that is not given. `sizes` is a dict, or null. Gives all outputs, of which it allocates those that were
  /// not given. Unless `whole` is None, an input may be an int: the element of that vector where it starts.
  Object run(PyObject* inputs, PyObject* outputs, PyObject* sizes, PyObject* whole);
  void freeze(bool frozen);

 private:
  runner::Model& model_on(kernmill_device device);

  std::shared_ptr<runner::PlanSource> source_;
  runner::ModelSpec spec_;
  runner::ModelOptions options_;
  Arrays weights_{Py_None};
  std::unique_ptr<runner::Model> model_;
  /// A runner::Model serves one device, so arrays on any further GPU get another.
  std::optional<kernmill_device> home_;
  std::map<int, std::unique_ptr<runner::Model>> elsewhere_;
  std::vector<Factory> factories_;  ///< For each output.
};

}  // namespace kernmill::python
