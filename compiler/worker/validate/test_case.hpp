#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/worker/validate/expectation.hpp"
#include "runtime/device.hpp"

namespace kernmill::worker {

/// One set of inputs, and what the host expects of them.
struct Pass {
  Data data = Data::real;
  Patterns patterns;
  std::unique_ptr<Reference> reference;   ///< Null if the host can compute nothing.
  std::vector<Expectation> expectations;  ///< For the outputs that the host can compute.

  bool is_extreme() const { return data == Data::offset || data == Data::special; }
};

/// The test inputs and expected results of one workload, which are kept between its trials.
class TestCase {
 public:
  /// A thorough test case has more samples, for when nobody waits or many trials will share them.
  TestCase(Workload workload, bool thorough);
  TestCase(const TestCase&) = delete;
  TestCase& operator=(const TestCase&) = delete;

  const Workload& workload() const { return workload_; }
  bool thorough() const { return thorough_; }
  /// The last has real values.
  const std::deque<Pass>& passes() const { return passes_; }
  /// The pass in which right kernels agree best, and wrong ones differ most.
  const Pass& baseline_pass() const;
  /// False if the host reference leaves all of some output open.
  bool is_conclusive() const;

  /// The outputs of the last oracle, by name. May be dropped at any time.
  struct Oracle {
    std::string plan_id;
    std::map<std::string, runtime::Memory> on_device;       ///< Of baseline_pass(), where the host can judge.
    std::map<std::string, std::vector<std::byte>> on_host;  ///< Of the last pass, where it cannot.
  } oracle;

 private:
  const Pass& add_pass(Data data);

  Workload workload_;
  TestData data_;
  bool thorough_;
  std::deque<Pass> passes_;  ///< A reference refers to its pass's patterns, which must not move.
};

}  // namespace kernmill::worker
