#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/custom_kernel.hpp"
#include "core/json.hpp"
#include "core/operators.hpp"
#include "core/tensor.hpp"

namespace kernmill {

using Operator = std::variant<Convolution, Dense, Matmul, Elementwise, Reduce, Softmax, Norm, Pool, Transpose,
                              CustomKernel>;

/// An operator with its shapes: checked, canonical and immutable. Two spellings of one workload have the
/// same text and the same key.
class Workload {
 public:
  /// Throws Error(invalid_workload), whose pointer starts with `pointer`.
  static Workload parse(const Json& json, const std::string& pointer = {});
  /// The reference of a user's kernel. A built-in operator's `out` takes the name `result`, which may also be
  /// that of an input.
  static Workload parse_reference(const Json& json, const std::string& pointer, std::string_view result);

  const Operator& op() const { return op_; }
  /// "conv2d", "layer_norm", ...
  const std::string& op_name() const { return op_name_; }
  /// For a user's kernel, that of its first result.
  DType dtype() const { return dtype_; }
  /// Whether a contraction may round its float32 operands to tf32.
  bool allows_tf32() const { return allows_tf32_; }

  /// Every input, read or not, `dy` of a conv2d_grad and a user's `inout` buffers included.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  /// `out`; or `dx`, `dw` or both; or a user's `output` and `inout` buffers.
  const std::vector<Tensor>& outputs() const { return outputs_; }
  /// The inputs whose values reach an output, which are those that a plan lists.
  std::vector<Tensor> used_inputs() const;
  /// Null if there is no such input.
  const Tensor* input(std::string_view name) const;

  /// The canonical JSON, which parses back to an equal workload.
  const std::string& text() const { return text_; }
  /// A digest of the text.
  const std::string& key() const { return key_; }
  /// Shared by the workloads that differ from this one in their sizes alone.
  const std::string& sizeless_key() const { return sizeless_key_; }
  /// The inputs' sizes in order and then any padding, since "same" makes that follow from them; or a user's
  /// params. Workloads with one sizeless key have equally many.
  std::vector<int64_t> sizes() const;

  /// The size that changes between requests: the leading axis, or the rows of a plain matmul.
  /// Empty for scalars, for a dense layer over one vector, and for users' kernels.
  std::optional<int64_t> batch() const;
  /// The axis of an input or output that is the batch; empty for weights, for what is broadcast over the
  /// batch, and for what is summed over it.
  std::optional<int> batch_axis(std::string_view tensor) const;
  /// Needs a batch().
  Workload with_batch(int64_t batch) const;
  /// The workload that computes just this one of a built-in operator's outputs.
  Workload only(std::string_view output) const;

 private:
  Workload(const Field& field, bool is_reference);

  Operator op_;
  std::string op_name_;
  DType dtype_ = DType::float32;
  bool allows_tf32_ = false;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::map<std::string, int, std::less<>> batch_axes_;
  std::string text_;
  std::string key_;
  std::string sizeless_key_;
};

/// Whether the workload is a user's own kernel.
bool is_custom(const Workload& workload);

/// The least that any kernel must do, for rates and rooflines.
struct Effort {
  double flops = 0;  ///< Zero if unknown, as for a user's kernel with no reference.
  double bytes = 0;  ///< Each input that is used read once, and each output written once.
};

Effort effort_of(const Workload& workload);

}  // namespace kernmill
