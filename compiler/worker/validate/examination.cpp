#include "compiler/worker/validate/examination.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include <fmt/core.h>

#include "compiler/worker/validate/coordinates.hpp"

namespace kernmill::worker {
namespace {

constexpr std::string_view kReadsPoison =
    "it reads an output or scratch before writing it, or reads outside a buffer";

}  // namespace

Examination::Examination(Harness& harness, GuardedBuffers& buffers, const TestCase& test_case,
                         const compiler::TrialRequest& request, Runner runner)
    : harness_(harness),
      buffers_(buffers),
      test_case_(test_case),
      request_(request),
      runner_(std::move(runner)) {}

compiler::Verdict Examination::verdict() {
  const Finding finding = check_passes();
  return {.status = finding ? TrialStatus::wrong_result : TrialStatus::ok,
          .message = finding.value_or(""),
          .oracle_error = oracle_error_,
          .conclusive = test_case_.is_conclusive()};
}

void Examination::run(Poison poison) {
  poison_ = poison;
  buffers_.reset(poison);
  rough_us_ = std::min(rough_us_, runner_());
}

Examination::Checksums Examination::checksums() {
  Checksums sums;
  for (const TensorDesc& output : outputs())
    sums.push_back(buffers_.scan(output, poison_, std::nullopt).checksum);
  return sums;
}

std::vector<uint64_t> Examination::gather(const DeviceSpan& buffer, const TensorDesc& output,
                                          std::vector<int64_t> indices) {
  if (!output.strides.empty()) {
    const Placement placement(output);
    for (int64_t& index : indices) index = placement.offset_of(index);
  }
  return harness_.gather(buffer, indices);
}

Examination::Finding Examination::check_passes() {
  for (const Pass& pass : test_case_.passes()) {
    if (pass.is_extreme() && request_.timing == compiler::TrialRequest::Timing::recheck) continue;
    buffers_.fill_inputs(pass.patterns);
    rough_us_ = std::numeric_limits<double>::infinity();
    run(Poison::nan);
    if (Finding finding = check_outputs(pass)) return finding;
  }
  const Checksums first = checksums_;
  if (Finding finding = check_repeat(Poison::huge, first)) return finding;
  // Kernmill's own minimum passes a NaN on, so the first run has shown all that this one would.
  return is_custom(test_case_.workload()) ? check_repeat(Poison::negative, first) : std::nullopt;
}

Examination::Finding Examination::check_outputs(const Pass& pass) {
  checksums_.clear();
  for (const TensorDesc& output : outputs()) {
    if (Finding finding = check_output(pass, output)) return finding;
  }
  return std::nullopt;
}

Examination::Finding Examination::check_output(const Pass& pass, const TensorDesc& output) {
  const DeviceSpan& span = buffers_.span(0, output.name);
  const TestCase::Oracle& oracle = test_case_.oracle;
  const bool has_oracle = request_.oracle != nullptr && &pass == &test_case_.baseline_pass();
  const auto expectation = std::ranges::find(pass.expectations, output, &Expectation::output);
  std::optional<Baseline> baseline;
  if (has_oracle && oracle.on_device.contains(output.name))
    baseline = {oracle.on_device.at(output.name).get(), expectation->root_mean_square() / 8};

  const ScanResult scan = buffers_.scan(output, Poison::nan, baseline);
  checksums_.push_back(scan.checksum);
  if (Finding finding = check_written(output, scan)) return finding;
  if (expectation == pass.expectations.end()) {
    if (!has_oracle) return std::nullopt;
    return compare_with_oracle(output, buffers_.download(0, output.name), oracle.on_host.at(output.name),
                               tolerance_for(test_case_.workload(), output));
  }
  if (Finding finding = expectation->check_samples(gather(span, output, expectation->samples())))
    return finding;
  // The device only says where the two differ, or what is not finite. The host says who is right.
  const auto check_suspects = [&](const DeviceSpan& of) {
    return expectation->check(scan.suspects, gather(of, output, scan.suspects));
  };
  if (baseline && oracle_error_.empty())
    oracle_error_ = check_suspects({baseline->memory, 0, span.dtype, span.count}).value_or("");
  return check_suspects(span);
}

Examination::Finding Examination::check_written(const TensorDesc& output, const ScanResult& scan) {
  std::optional<int64_t> index = scan.unwritten;
  if (!index || poison_ != Poison::nan || test_case_.workload().input(output.name) != nullptr)
    return std::nullopt;
  if (!is_float(output.dtype) || size_of(output.dtype) == 1) index = first_to_follow_poison(output);
  if (!index) return std::nullopt;
  return fmt::format(
      "{} was never written, or was computed from an output or scratch that was not{}",
      element_name(output, *index),
      is_custom(test_case_.workload()) ? "; an output that the kernel adds to needs an `init`" : "");
}

/// Any bits may be a right integer or 8-bit float, but only one that is never written follows the poison.
std::optional<int64_t> Examination::first_to_follow_poison(const TensorDesc& output) {
  run(Poison::huge);
  const bool is_in_doubt = buffers_.scan(output, Poison::huge, std::nullopt).unwritten.has_value();
  const std::vector<std::byte> with_huge =
      is_in_doubt ? buffers_.download(0, output.name) : std::vector<std::byte>();
  run(Poison::nan);
  if (!is_in_doubt) return std::nullopt;
  const std::vector<std::byte> with_nan = buffers_.download(0, output.name);
  const Placement placement(output);
  const int64_t size = size_of(output.dtype);
  const uint64_t nan = poison_bits(Poison::nan, output.dtype);
  const uint64_t huge = poison_bits(Poison::huge, output.dtype);
  for (int64_t offset = 0; offset * size < std::ssize(with_nan); ++offset) {
    if (std::memcmp(&with_nan[offset * size], &nan, size) != 0 ||
        std::memcmp(&with_huge[offset * size], &huge, size) != 0)
      continue;
    if (const std::optional<int64_t> index = placement.index_at(offset)) return index;
  }
  return std::nullopt;
}

/// Runs on the last pass's inputs again, with other poison.
Examination::Finding Examination::check_repeat(Poison poison, const Checksums& first) {
  run(poison);
  const Checksums second = checksums();
  if (second == first) return std::nullopt;
  const std::string& name = outputs().at(std::ranges::mismatch(first, second).in1 - first.begin()).name;
  if (!is_custom(test_case_.workload())) {
    return fmt::format("two runs on the same inputs gave different bits in {}: there is a race, or {}", name,
                       kReadsPoison);
  }
  // A user's kernel may add in any order, so other bits prove nothing yet.
  if (const Finding finding = check_outputs(test_case_.passes().back())) {
    return fmt::format("{}. An earlier run on the same inputs was right: there is a race, or {}", *finding,
                       kReadsPoison);
  }
  if (!bits_follow(poison, first, second)) return std::nullopt;
  return fmt::format("{} depends on what memory held before the kernel ran: {}", name, kReadsPoison);
}

/// Whether the poison alone decides the outputs. A race would have to guess an irregular order of 16 runs.
bool Examination::bits_follow(Poison poison, const Checksums& with_nan, const Checksums& with_poison) {
  return std::ranges::all_of(std::string_view("0110100110010110"), [&](char poisoned) {
    run(poisoned == '1' ? poison : Poison::nan);
    return checksums() == (poisoned == '1' ? with_poison : with_nan);
  });
}

}  // namespace kernmill::worker
