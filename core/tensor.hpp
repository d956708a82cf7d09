#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.hpp"

namespace kernmill {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
/// Whether no size is negative and those above zero multiply to at most kMaxElements. Never overflows.
bool within_size_limit(const Shape& shape);
/// "[2, 3]"
std::string to_string(const Shape& shape);
Shape row_major_strides(const Shape& shape);
/// The elements from a tensor's first to its last, gaps included. Empty if that is past kMaxElements.
std::optional<int64_t> span_of(const Shape& shape, const Shape& strides);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// What an address is a multiple of unless its caller says less, and the most that any kernel asks.
inline constexpr int64_t kFullAlignment = 16;

/// Where the elements of a tensor lie in its buffer.
struct TensorDesc {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  /// In elements. Empty if the tensor is dense and row-major. An input's may be zero or overlap; the axes of
  /// a result nest, so that each stride reaches past all smaller ones.
  Shape strides;
  int64_t alignment = kFullAlignment;  ///< In bytes.

  Shape effective_strides() const { return strides.empty() ? row_major_strides(shape) : strides; }
  /// The elements of its buffer, which reaches to its last element.
  int64_t span() const { return strides.empty() ? element_count(shape) : span_of(shape, strides).value(); }
  int64_t bytes() const { return span() * size_of(dtype); }
  bool operator==(const TensorDesc&) const = default;
};

}  // namespace kernmill
