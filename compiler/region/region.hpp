#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/expression.hpp"
#include "core/graph.hpp"
#include "core/size.hpp"

namespace kernmill::compiler {

/// A buffer as a kernel sees it.
struct Memory {
  std::string buffer;
  DType dtype = DType::float32;
  Size elements;
  int64_t alignment = kFullAlignment;
  bool constant = false;  ///< It keeps its values from call to call.

  int64_t element_bytes() const { return size_of(dtype); }
  /// The elements in the widest load that its address allows.
  int64_t widest_vector() const { return alignment / element_bytes(); }
};

/// A number that moves by a fixed step along each of a region's loops.
struct Affine {
  Size offset;
  Sizes steps;  ///< By loop. Those past the end are zero.

  Size step(size_t loop) const { return loop < steps.size() ? steps[loop] : 0; }
  bool operator==(const Affine&) const = default;
};

/// Which element of a buffer is read or written at each point of a region's loops.
struct Access {
  /// A coordinate that may leave its axis, as in padding. It is part of the address already.
  struct Bound {
    Affine coordinate;
    Size extent;

    bool operator==(const Bound&) const = default;
  };
  /// A coordinate that is no affine function of the loops, such as one from a tensor of indices. The load has
  /// an operand for each.
  struct Index {
    Size stride;
    std::optional<Size> extent;  ///< Empty if it is sure to lie within its axis.

    bool operator==(const Index&) const = default;
  };

  Memory memory;
  Affine address;
  /// A read outside any of these gives zero, and touches no memory. A write has neither.
  std::vector<Bound> bounds;
  std::vector<Index> indices;

  bool is_plain() const { return bounds.empty() && indices.empty(); }
};

/// Combines a term over the reduced loops. It may use the results of earlier reductions.
struct Reduction {
  enum class Kind {
    sum,
    max,
    min,
    softmax,     ///< The largest term, and the sum of exp(term - that).
    moments,     ///< The mean as a float and a correction to it, and the variance.
    prefix_sum,  ///< Up to the running point. Its value changes along the reduced loops.
    suffix_sum,
  };
  /// Of a scatter: only the terms whose key equals the target count, and they count in their order.
  struct Selection {
    Expression key;
    Expression target;  ///< Does not depend on the reduced loops.
    Size extent;        ///< A key from outside 0 to below this selects nothing.
  };
  /// Result k of reduction r is Expression::reduced(r * kSlots + k).
  static constexpr size_t kSlots = 3;

  Kind kind = Kind::sum;
  Expression term;
  std::optional<Selection> selection;

  ValueType type() const { return term.type(); }
};

/// A tensor of a convolution or a pooling with its axes named, whatever their order in memory. A filter's `n`
/// is its leading axis.
struct Image {
  struct Dim {
    Size extent;
    Size stride;
  };

  Memory memory;
  Size offset;
  Dim n;
  Dim c;
  std::vector<Dim> pixels;  ///< Two or three: a line of pixels has a height of 1.
};

/// A convolution or a pooling, as a window that slides over an image x to give the features y. The tensor
/// that it computes has no memory, and its strides are those of the flat index over the region's kept loops.
struct SlidingWindow {
  enum class Kind {
    convolution,      ///< y from x and w.
    data_gradient,    ///< x from y and w.
    filter_gradient,  ///< w from x and y.
    max_pool,         ///< y from x, which is a float.
    sum_pool,
  };

  Kind kind = Kind::convolution;
  /// That of the image under the window, or of the other tensors where its strides do not tell.
  Layout layout = Layout::channels_first;
  Window window;  ///< An axis for each of the images'.
  int64_t groups = 1;
  Image x;
  Image w;
  Image y;

  bool is_pool() const { return kind == Kind::max_pool || kind == Kind::sum_pool; }
  const Image& result() const {
    return kind == Kind::data_gradient ? x : (kind == Kind::filter_gradient ? w : y);
  }
};

/// Some of a region's loops, the slowest first. A flat index runs over them in row-major order.
using Loops = std::vector<size_t>;

struct Attention;
struct SegmentedGemm;

/// What one kernel computes, and all that a family knows of a workload: a nest of loops, some of them
/// reduced, with reads, reductions and writes. In its expressions an index is a loop, and a load is one of
/// the reads. A row is one point of the kept loops.
struct Region {
  struct Write {
    Access access;
    Expression value;     ///< Already within the range of an integer dtype. The store rounds a real.
    bool per_row = true;  ///< Or else at each point of the reduced loops too.
  };

  Sizes extents;  ///< By loop. None is empty, or the constant 1.
  Loops kept;
  Loops reduced;
  std::vector<Access> reads;
  std::vector<Reduction> reductions;
  std::vector<Write> writes;  ///< None if the outputs are empty.

  /// Whether the only reduction sums the products of two plain reads with no negative steps, along one
  /// reduced loop, and all writes are per row. These are its operands' reads. If both are of integers, each
  /// has 8 bits.
  std::optional<std::pair<size_t, size_t>> gemm;
  /// The only reduction, if a window says it all. A convolution has no other form: it has no reduced loops,
  /// and its term means nothing.
  std::optional<SlidingWindow> sliding;
  /// Says what the loops are and what is reduced along them, in place of `kept`, `reduced` and `reductions`.
  std::shared_ptr<const Attention> attention;
  /// The only reduction, if it is a product with groups or scales. Like a convolution, it has no other form.
  std::shared_ptr<const SegmentedGemm> segmented;

  bool is_convolution() const { return sliding && !sliding->is_pool(); }
  Size extent_of(const Loops& loops) const;
  Size rows() const { return extent_of(kept); }
  Size row_length() const { return extent_of(reduced); }

  /// A bit for each loop along which the value may change.
  uint64_t loops_of(const Expression& value) const;
  Expressions terms() const;
  Expressions written(bool per_row) const;
  /// Of the loads in these values, the one that touches most elements. Null if there is none.
  const Access* largest_read(std::span<const Expression> values) const;

  /// The distinct bytes that a load touches, that all of these values' loads do, and that the whole region
  /// does.
  double bytes_of(const Expression& load) const;
  double read_bytes(std::span<const Expression> values) const;
  double bytes() const;
};

uint64_t bits_of(const Loops& loops);
/// The distinct loads in these values. It does not look behind the result of a reduction.
Expressions loads_in(std::span<const Expression> values);
/// Whether the value uses the result of a reduction.
bool uses_reduction(const Expression& value);
/// The slowest first. A loop that does not move the address stays behind the one before it.
void sort_by_steps(Loops& loops, const Affine& address);
/// The access of a dense buffer with an element for each point of the loops.
Access dense_access(const Region& region, const Loops& loops, Memory memory);
/// Whether the access is such a one.
bool is_dense(const Region& region, const Loops& loops, const Access& access);

}  // namespace kernmill::compiler
