#include "compiler/worker/validate/test_case.hpp"

#include <algorithm>

namespace kernmill::worker {
namespace {

/// Terms for each thread, pass and output. The first takes about a millisecond.
constexpr int64_t kQuickBudget = 300'000;
constexpr int64_t kThoroughBudget = 4'000'000;

}  // namespace

TestCase::TestCase(Workload workload, bool thorough)
    : workload_(std::move(workload)), data_(workload_), thorough_(thorough) {
  for (const Data data : {Data::exact, Data::offset, Data::special}) {
    if (data_.takes(data)) add_pass(data);
  }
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
  Pass& pass = passes_.emplace_back(Pass{data, data_.patterns(data)});
  if (host_reference_of(workload_) == nullptr) return pass;
  pass.reference = std::make_unique<Reference>(data_.structure(), pass.patterns, leeway_for(workload_, data));
  // Extremes show in many elements if in any. Many outputs share the budget of two.
  const int64_t shares = (pass.is_extreme() ? 4 : 1) * ceil_div(std::ssize(workload_.outputs()), 2);
  const int64_t budget = (thorough_ ? kThoroughBudget : kQuickBudget) / shares;
  for (const TensorDesc& output : workload_.outputs())
    pass.expectations.emplace_back(data_, *pass.reference, output, data, budget);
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
  return host_reference_of(workload_) != nullptr && data_.structure().is_sum() ? passes_.front()
                                                                               : passes_.back();
}

}  // namespace kernmill::worker
