#include "compiler/worker/validate/test_case.hpp"

#include <algorithm>

#include "compiler/worker/validate/extremes.hpp"

namespace kernmill::worker {
namespace {

/// Terms for each thread, pass and output. The first takes about a millisecond.
constexpr int64_t kQuickBudget = 300'000;
constexpr int64_t kThoroughBudget = 4'000'000;

}  // namespace

TestCase::TestCase(Workload workload, bool thorough) : workload_(std::move(workload)), thorough_(thorough) {
  if (takes_exact_data(workload_)) add_pass(Data::exact);
  if (takes_offset_data(workload_)) add_pass(Data::offset);
  if (takes_special_data(workload_)) add_pass(Data::special);
  const auto says_little = [](const Expectation& expectation) {
    return expectation.share_not_finite() > 0.6;
  };
  // One negative input under a logarithm turns a whole sum into NaN.
  if (std::ranges::any_of(add_pass(Data::real).expectations, says_little)) {
    passes_.pop_back();
    add_pass(Data::positive);
  }
}

const Pass& TestCase::add_pass(Data data) {
  Pass& pass = passes_.emplace_back(Pass{data, patterns_for(workload_, data)});
  if (host_reference_of(workload_) == nullptr) return pass;
  // Extremes show in many elements if in any.
  const int64_t budget = (thorough_ ? kThoroughBudget : kQuickBudget) / (pass.is_extreme() ? 4 : 1);
  for (const Tensor& output : workload_.outputs())
    pass.expectations.emplace_back(workload_, output, pass.patterns, data, budget);
  return pass;
}

bool TestCase::is_conclusive() const {
  for (size_t i = 0; i < passes_.back().expectations.size(); ++i) {
    if (std::ranges::none_of(passes_, [i](const Pass& pass) { return pass.expectations[i].is_conclusive(); }))
      return false;
  }
  return true;
}

const Pass& TestCase::baseline_pass() const {
  const Workload* reference = host_reference_of(workload_);
  return reference != nullptr && is_sum(*reference) ? passes_.front() : passes_.back();
}

}  // namespace kernmill::worker
