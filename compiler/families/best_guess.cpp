#include "compiler/families/best_guess.hpp"

#include <utility>

namespace kernmill::compiler {

BestGuess::BestGuess(Families families) : families_(std::move(families)) {
  for (const auto& family : families_) {
    const std::vector<Knob> knobs = family->knobs();
    KnobValues values(knobs, std::vector<int64_t>(knobs.size()));
    for_each_setting(
        knobs, values, [](const Knob&) { return true; },
        [&] {
          if (!family->is_promising(values)) return;
          const Estimate estimate = family->estimate(values);
          const auto* time_us = std::get_if<double>(&estimate);
          if (time_us == nullptr || (family_ != nullptr && *time_us >= std::get<double>(estimate_))) return;
          estimate_ = estimate;
          family_ = family.get();
          values_ = values.list();
        });
  }
}

void BestGuess::emit(Candidate& candidate) const {
  const std::vector<Knob> knobs = family_->knobs();
  family_->emit(KnobValues(knobs, values_), candidate);
}

}  // namespace kernmill::compiler
