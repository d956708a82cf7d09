#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/tensor.hpp"

namespace kernmill::compiler {

/// An extent or a stride. A constant one is compiled into the kernel; a varying one, such as the batch and
/// all that is computed from it, is passed as an argument. Code may depend on a varying size only through
/// multiple_of(), or else one binary would not serve every batch.
class Size {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): a number is a constant size.
  constexpr Size(int64_t constant = 0) : value_(constant), factor_(constant) {}

  /// `factor` divides whatever value it takes.
  static constexpr Size varying(int64_t value, int64_t factor = 1) { return {value, factor, true}; }

  constexpr int64_t value() const { return value_; }
  constexpr bool varies() const { return varies_; }
  constexpr bool is(int64_t constant) const { return !varies_ && value_ == constant; }
  constexpr bool multiple_of(int64_t n) const { return factor_ % n == 0; }
  /// Another value, which varies if this does.
  constexpr Size derived(int64_t value) const { return varies_ ? varying(value) : Size(value); }

  friend constexpr Size operator*(Size a, Size b) {
    if (a.is(0) || b.is(0)) return 0;
    return {a.value_ * b.value_, a.factor_ * b.factor_, a.varies_ || b.varies_};
  }
  friend constexpr Size operator+(Size a, Size b) {
    if (!a.varies_ && !b.varies_) return a.value_ + b.value_;
    return {a.value_ + b.value_, std::gcd(a.factor_, b.factor_), true};
  }
  friend constexpr Size ceil_div(Size a, Size b) {
    const int64_t quotient = ceil_div(a.value_, b.value_);
    return a.varies_ || b.varies_ ? varying(quotient) : Size(quotient);
  }

 private:
  constexpr Size(int64_t value, int64_t factor, bool varies)
      : value_(value), factor_(factor), varies_(varies) {}

  int64_t value_;
  int64_t factor_;
  bool varies_ = false;
};

using Sizes = std::vector<Size>;

inline Size product(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), [](Size a, Size b) { return a * b; });
}

/// The largest power of two, up to the power of two `most`, that is sure to divide `size`.
inline int64_t widest_dividing(Size size, int64_t most) {
  while (!size.multiple_of(most)) most /= 2;
  return most;
}

/// The strides of a dense row-major tensor.
inline Sizes strides_of(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// The strides with which a tensor is read along each axis of a shape that it is broadcast to.
inline Sizes broadcast_strides(const Sizes& tensor, const Sizes& whole) {
  const Sizes own = strides_of(tensor);
  const size_t missing = whole.size() - tensor.size();
  Sizes strides(whole.size(), 0);
  for (size_t axis = 0; axis < tensor.size(); ++axis) {
    const bool repeated = tensor[axis].is(1) || tensor[axis].value() != whole[missing + axis].value();
    if (!repeated) strides[missing + axis] = own[axis];
  }
  return strides;
}

}  // namespace kernmill::compiler
