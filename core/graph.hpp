#pragma once

// What a built-in workload computes, as a few primitives from which every operator is composed. The validator
// interprets a graph as it stands, and the compiler fuses it into regions.

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "core/expression.hpp"
#include "core/size.hpp"

namespace kernmill {

/// Where an image has its channels: [N, C, pixels...] or [N, pixels..., C]. Filters follow their images.
enum class Layout { channels_first, channels_last };

/// Window position p and tap r meet pixel p * stride + r * dilation - pad_begin.
struct WindowAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  bool operator==(const WindowAxis&) const = default;
};

/// One to three axes, the slowest first.
using Window = std::vector<WindowAxis>;

namespace primitive {

struct Input {
  TensorView tensor;
};

/// Each element is an expression of its coordinates (Op::index) and of earlier nodes' elements (Op::load).
/// A load from outside its node's shape gives zero.
struct Map {
  Expression value;
};

/// Removes the axes. A sum of integers is exact; a mean and a variance, which has no correction, are real.
/// An argmax is the row-major position among the axes of the first largest element, where NaN beats any
/// number, and likewise an argmin. Only a sum, a mean and a variance may have no terms.
struct Reduce {
  enum class Kind { sum, mean, max, min, argmax, argmin, variance };

  Kind kind = Kind::sum;
  std::vector<size_t> axes;  ///< Ascending.
};

/// Each element is the sum of those up to it along the axis, or if `reverse` from it on.
struct Scan {
  size_t axis = 0;
  bool reverse = false;
};

/// Takes indices and updates of one shape. Element n along the axis combines, in their order, the updates of
/// its line whose index is n. With none it is 0, or for a maximum of integers the least int64.
struct Scatter {
  enum class Kind { sum, max };

  Kind kind = Kind::sum;
  size_t axis = 0;
};

struct Softmax {
  size_t axis = 0;
  bool log = false;
};

/// (x - mean) / sqrt(variance + epsilon) over the axes. Unless it is centred, the mean is taken to be 0.
struct Normalize {
  std::vector<size_t> axes;  ///< Ascending.
  bool centred = true;
  double epsilon = 0;
};

/// [..., M, K] by [..., K, N], whose leading axes broadcast. The first may also be [K], which gives [N].
/// It is exact if both are integers.
struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  /// [M, K] by [G, K, N] gives [M, N]. A third operand [G] has the offsets at which groups of rows end. A row
  /// meets the first matrix whose offset lies beyond it, and its results are zero if there is none.
  bool grouped = false;
  /// The last two operands scale the first two, which are matrices but for the groups. They have the same
  /// axes, with an element for each scale_block(). The sum over each block of K is multiplied by both.
  bool scaled = false;

  static constexpr int64_t kScaleBlock = 128;
  /// How many elements of an axis share each of its `scales`. Empty if all share one.
  static std::optional<int64_t> scale_block(const Size& elements, const Size& scales) {
    if (scales.is(1)) return std::nullopt;
    return scales == elements ? 1 : kScaleBlock;
  }
};

/// An image x [N, C, ...] and filters w [K, C / groups, ...] give features y [N, K, ...]. Each direction
/// gives one of the three, whose shape is the node's, from the other two.
struct Convolution {
  enum class Direction {
    forward,          ///< y from (x, w). The padding is zeros.
    data_gradient,    ///< x from (y, w). A weight touches only the pixels that it reaches.
    filter_gradient,  ///< w from (x, y). The padding is zeros.
  };

  Direction direction = Direction::forward;
  Layout layout = Layout::channels_first;
  Window window;
  int64_t groups = 1;
};

/// The largest, or the sum, of the pixels in each window. The padding takes no part: a window that lies
/// wholly in it gives -inf (the least int64 for integers), or 0.
struct Pool {
  enum class Kind { max, sum };

  Kind kind = Kind::max;
  Layout layout = Layout::channels_first;
  Window window;
};

/// Each query of q [B, H, Q, D] takes a mean of the values v [B, G, K, E], weighted by the softmax of its
/// scores with the keys k [B, G, K, D]. Head h reads head h / (H / G) of k and v. A key that is not visible,
/// or whose score is -inf, takes no part; with none left `out` is zeros and `lse` is -inf.
///
/// The expressions are of a pair's coordinates (batch, head, query, key), as a Map's are of its own.
struct Attention {
  /// `lse` is the logarithm of the softmax's denominator. The gradients take a pair's probability to be
  /// exp(min(score - lse, 0)), so they mean something for any operands.
  enum class Result { out, lse, dq, dk, dv };
  /// The first operands, of which only a gradient has the last three. What the expressions load follows them.
  enum Operand : size_t { q, k, v, y, lse, dy };

  /// In `score` and `slope`: the dot product of the query and the key.
  static Expression product() { return Expression::reduced(0, ValueType::real); }

  Result result = Result::out;
  Size keys;
  /// The keys that a batch has, from 0 to `keys`. Nothing that k and v hold past them matters.
  Expression length;
  /// With it, k and v are [pages, G, page size, ...], and this is the page of a batch's key. One that is out
  /// of range holds zeros.
  std::optional<Expression> page;
  Expression visible;
  Expression score;
  Expression slope = 0.0;  ///< For the gradients: the derivative of `score` by the product.
  Expression dropout;      ///< Multiplies a probability.

  bool is_gradient() const { return result >= Result::dq; }
  Expressions expressions() const { return {length, page.value_or(0), visible, score, slope, dropout}; }
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::Map, primitive::Reduce, primitive::Scan, primitive::Scatter,
                 primitive::Softmax, primitive::Normalize, primitive::Matmul, primitive::Convolution,
                 primitive::Pool, primitive::Attention>;

/// The result of a node, as later nodes refer to it.
struct Value {
  size_t node = 0;
  /// An input's own. A computed value is float32, int64 or bool.
  DType dtype = DType::float32;
  Sizes shape;

  ValueType type() const { return info_of(dtype).type; }
  size_t rank() const { return shape.size(); }
  Expression at(Expressions coordinates) const {
    return Expression::load(node, dtype, std::move(coordinates));
  }
  /// At a point of a shape that this one broadcasts to.
  Expression broadcast_at(const Expressions& point) const;
};

struct Node {
  Primitive op;
  std::vector<size_t> operands;  ///< Earlier nodes. For a Map, those that it loads from.
  Value value;
};

/// A list of nodes in which each follows its operands.
class Graph {
 public:
  struct Output {
    TensorView tensor;  ///< Holds the node's value, cast to its dtype.
    size_t node = 0;
  };

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& node(size_t id) const { return nodes_.at(id); }
  const std::vector<Output>& outputs() const { return outputs_; }
  /// For each node, whether an output depends on it.
  std::vector<bool> live_nodes() const;
  /// The names of the inputs that an output overwrites.
  std::set<std::string> updated_inputs() const;

  // Each of these adds a node, unless that would only repeat its operand. They trust their callers to have
  // checked the shapes, and throw Error(invalid_workload) only for a result past the limits.

  Value input(const TensorView& tensor);
  Value map(const Sizes& shape, const std::function<Expression(const Expressions& point)>& value);
  Value cast(const Value& x, DType dtype);
  Value reshape(const Value& x, const Sizes& shape);
  Value reduce(const Value& x, primitive::Reduce op);
  Value attend(primitive::Attention op, const std::vector<Value>& tensors, const Sizes& shape);
  /// Any other primitive. Truth values become integers first.
  Value add(Primitive op, const std::vector<Value>& operands, const Sizes& shape);

  void add_output(TensorView tensor, const Value& value);
  void rename_output(size_t output, std::string name) { outputs_.at(output).tensor.name = std::move(name); }

 private:
  Value append(Primitive op, std::vector<size_t> operands, DType dtype, const Sizes& shape);

  std::vector<Node> nodes_;
  std::vector<Output> outputs_;
};

/// An index for each axis.
Expressions point_of(const Sizes& shape);
/// The row-major position of a point.
Expression flat_index(const Expressions& point, const Sizes& shape);
/// The point of `to` that has the same row-major position. It divides only where axes are split.
Expressions reshaped(const Expressions& point, const Sizes& from, const Sizes& to);

}  // namespace kernmill
