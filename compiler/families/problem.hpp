#pragma once

#include <set>
#include <string>
#include <string_view>

#include "compiler/families/cost_model.hpp"
#include "compiler/region/region.hpp"
#include "core/plan.hpp"

namespace kernmill::compiler {

class ColumnSums;

/// A region on one device: what a family is asked to solve.
struct Problem {
  Region region;
  CostModel model;
  Constraints constraints;
  bool allows_tf32 = false;
  /// Begins the name of each kernel, so that a profile says what it computes.
  std::string label;
  /// Of the caller's buffers.
  std::set<std::string, std::less<>> names;
  /// Keeps its scratch apart from that of other problems in the same plan.
  std::string scratch_prefix;
  /// Whether a few products of 8-bit floats at a time may be summed with less than float32's accuracy.
  bool allows_float8_sums = false;
  /// What follows a product, which its epilogue may begin. Null if nothing does.
  const ColumnSums* column_sums = nullptr;

  /// The most scratch that one buffer may take.
  int64_t scratch_allowance() const;
  /// A buffer whose name is `name`, or close to it if the caller has taken that.
  Memory scratch(std::string_view name, DType dtype, const Size& elements) const;
  /// Whether a launch that reads only this, at sizes that do not vary, may run just once.
  bool may_prepare(const Memory& memory) const {
    return memory.constant && constraints.features.contains(kPrepareFeature);
  }
};

/// What a plan lists for a scratch buffer.
Buffer scratch_buffer(const Memory& memory);
/// And for one that a launch fills once.
Buffer prepared_buffer(const Memory& memory);

}  // namespace kernmill::compiler
