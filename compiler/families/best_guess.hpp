#pragma once

#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// Of some families, the configuration that the cost model likes best. It serves launches that only begin or
/// finish another family's work, and so have no knobs of their own.
class BestGuess {
 public:
  explicit BestGuess(Families families);

  const Estimate& estimate() const { return estimate_; }
  /// Needs an estimate.
  void emit(Candidate& candidate) const;

 private:
  Families families_;
  Estimate estimate_ = "no kernel fits one of its other launches";
  const Family* family_ = nullptr;
  std::vector<int64_t> values_;
};

}  // namespace kernmill::compiler
