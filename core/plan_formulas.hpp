#pragma once

// The numbers of a plan that may be formulas of its ranges, for those who write, read and evaluate them.

#include <cstdint>
#include <string>

#include "core/parse/field.hpp"
#include "core/plan.hpp"

namespace kernmill {

/// Puts each formula's text in place of its number in the JSON of a buffer or a launch.
void write_formulas(const Formulas& formulas, Json& json);

/// Reads the numbers of one buffer or launch for which a plan with ranges may have a formula.
class FormulaReader {
 public:
  /// Both must outlive it.
  FormulaReader(const Field& owner, const Ranges& ranges) : owner_(owner), ranges_(ranges) {}

  bool is_formula(const Field& field) const { return !ranges_.empty() && field.is_string(); }
  /// A number, or a formula's value at the largest sizes. `field` lies within the owner.
  int64_t integer(const Field& field, int64_t min = INT64_MIN);
  const Formulas& formulas() const { return formulas_; }

 private:
  const Field& owner_;
  const Ranges& ranges_;
  Formulas formulas_;
};

/// The same with no formulas, at these sizes. They throw Error(invalid_request), with `pointer` for their own
/// place in the plan, if a number comes out as one that no plan may have.
Buffer evaluated(Buffer buffer, const Config& sizes, const std::string& pointer);
Launch evaluated(Launch launch, const Config& sizes, const std::string& pointer);

}  // namespace kernmill
