#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/integer_expression.hpp"
#include "core/plan.hpp"

namespace kernmill {

class Workload;

/// A user's own kernel.
struct CustomKernel {
  struct BufferArgument {
    std::string name;
    Role role = Role::input;
    DType dtype = DType::float32;
    std::vector<IntegerExpression> shape;        ///< Over params; a scratch buffer's may use knobs too.
    std::optional<double> init;                  ///< The plan fills the buffer with this first.
    std::optional<std::array<double, 2>> range;  ///< Test values lie within it, ends included.

    /// Throws Error(invalid_workload) if a size is negative or past the limit.
    TensorDesc evaluate(const Config& values) const;
  };
  struct ScalarArgument {
    std::string name;
    DType dtype = DType::int32;
    std::variant<IntegerExpression, double, uint64_t> value;  ///< A uint64 only past the range of int64.

    /// Throws Error(invalid_workload) if the value does not fit the type.
    Scalar evaluate(const Config& values) const;
  };
  using Argument = std::variant<BufferArgument, ScalarArgument>;

  std::string kernel;  ///< A name, or a CUDA template such as "stencil<float, TILE>".
  std::map<Backend, std::string> source;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;
  Config params;  ///< Integers.
  std::map<std::string, std::vector<KnobValue>> knobs;
  std::vector<IntegerExpression> constraints;
  std::vector<Argument> args;  ///< Those that a launch passes.
  /// OpenCL's `__local` pointers, by their position among all of the kernel's parameters.
  std::map<size_t, BufferArgument> locals;
  std::vector<IntegerExpression> grid;   ///< One to three axes.
  std::vector<IntegerExpression> block;  ///< Likewise.
  IntegerExpression shared_bytes;
  std::optional<double> tolerance;
  /// With the params put in; null if there is none. Its inputs and results are among the kernel's, by name,
  /// with as many elements. A built-in one may have other shapes and another dtype.
  std::shared_ptr<const Workload> reference;
};

}  // namespace kernmill
