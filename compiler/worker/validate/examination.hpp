#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/bench.hpp"
#include "compiler/worker/validate/guarded_buffers.hpp"
#include "compiler/worker/validate/test_case.hpp"

namespace kernmill::worker {

/// One candidate's runs, and the checks of its outputs after each.
class Examination {
 public:
  /// Runs the candidate once on the buffers, and gives its microseconds.
  using Runner = std::function<double()>;

  /// The arguments must outlive it. If the request has an oracle, the test case has that one's outputs.
  Examination(Harness& harness, GuardedBuffers& buffers, const TestCase& test_case,
              const compiler::TrialRequest& request, Runner runner);

  /// Has no time yet. If it is ok, the buffers are left with real inputs.
  compiler::Verdict verdict();
  /// The quickest run on those, by the host's clock.
  double rough_us() const { return rough_us_; }

 private:
  using Finding = std::optional<std::string>;
  /// One for each output.
  using Checksums = std::vector<uint32_t>;

  const std::vector<TensorDesc>& outputs() const { return test_case_.workload().outputs(); }
  void run(Poison poison);
  Checksums checksums();
  /// The bits of the elements with these row-major indices, from a buffer that is laid out as `output`.
  std::vector<uint64_t> gather(const DeviceSpan& buffer, const TensorDesc& output,
                               std::vector<int64_t> indices);

  Finding check_passes();
  /// Of the last run.
  Finding check_outputs(const Pass& pass);
  Finding check_output(const Pass& pass, const TensorDesc& output);
  Finding check_written(const TensorDesc& output, const ScanResult& scan);
  std::optional<int64_t> first_to_follow_poison(const TensorDesc& output);
  Finding check_repeat(Poison poison, const Checksums& first);
  bool bits_follow(Poison poison, const Checksums& with_nan, const Checksums& with_poison);

  Harness& harness_;
  GuardedBuffers& buffers_;
  const TestCase& test_case_;
  const compiler::TrialRequest& request_;
  Runner runner_;
  Poison poison_ = Poison::nan;  ///< Of the last run.
  Checksums checksums_;          ///< Of the last run whose outputs were checked.
  double rough_us_ = 0;
  std::string oracle_error_;
};

}  // namespace kernmill::worker
