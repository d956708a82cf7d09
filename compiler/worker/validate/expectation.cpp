#include "compiler/worker/validate/expectation.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/parallel.hpp"
#include "compiler/worker/validate/samples.hpp"

namespace kernmill::worker {
namespace {

double finite_root_mean_square(int64_t count, const std::function<double(int64_t)>& value_at) {
  double squares = 0;
  double finite = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = value_at(i);
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++finite;
  }
  return finite > 0 ? std::sqrt(squares / finite) : 0;
}

bool within(double found, double expected, double tolerance, double root_mean_square) {
  return std::isfinite(expected) &&
         std::abs(found - expected) <= tolerance * (std::abs(expected) + root_mean_square);
}

std::string describe_difference(const TensorDesc& output, int64_t index, uint64_t found,
                                std::string_view expected) {
  return fmt::format("{} is {} and should be {}", element_name(output, index),
                     describe_element(output.dtype, found), expected);
}

std::string_view describe(Data data) {
  switch (data) {
    case Data::exact: return "of whole numbers";
    case Data::offset: return "with a large mean";
    case Data::special: return "of extreme values";
    default: return "of random numbers";
  }
}

const Graph::Output& result_named(const Graph& graph, const std::string& name) {
  return *std::ranges::find(graph.outputs(), name,
                            [](const Graph::Output& output) { return output.tensor.name; });
}

}  // namespace

double tolerance_for(const Workload& workload, const TensorDesc& output) {
  const auto* custom = workload.custom();
  if (custom != nullptr && custom->tolerance) return *custom->tolerance;
  const double own = info_of(output.dtype).tolerance;
  const Workload* reference = host_reference_of(workload);
  if (reference == nullptr || !is_float(output.dtype)) return own;
  return std::max({own, info_of(result_named(reference->graph(), output.name).tensor.dtype).tolerance,
                   reference->allows_tf32() ? kTf32Tolerance : 0});
}

Leeway leeway_for(const Workload& workload, Data data) {
  const Workload& reference = *host_reference_of(workload);
  Leeway leeway{.allows_tf32 = reference.allows_tf32(), .has_large_mean = data == Data::offset};
  if (is_custom(workload))
    leeway.users_dtype = is_float(reference.dtype()) ? reference.dtype() : DType::float32;
  return leeway;
}

Expectation::Expectation(const TestData& test, const Reference& reference, const TensorDesc& output,
                         Data data, int64_t budget)
    : reference_(reference),
      result_(result_named(test.structure().graph(), output.name)),
      output_(output),
      data_(data),
      is_for_a_user_(is_custom(test.workload())),
      compares_integers_(!is_float(output.dtype) && reference.gives_integers(result_)) {
  // On whole numbers, the intervals are all that a right sum needs.
  const Structure& structure = test.structure();
  if (data != Data::exact || !structure.is_sum() || structure.is_transcendental())
    tolerance_ = tolerance_for(test.workload(), output);
  Samples samples =
      choose_samples(reference, result_, test.index_inputs(), budget, static_cast<uint32_t>(data));
  if (samples.indices.empty()) return;
  if (samples.first_goes_alone) reference.element(result_, samples.indices.front());
  samples_ = std::move(samples.indices);
  affordable_ = samples.independent;
  expected_ = compute(samples_);
  // One huge result would excuse any other. Kernmill's own kernels keep to the intervals, and need no excuse.
  if (data != Data::special || is_for_a_user_) {
    root_mean_square_ = finite_root_mean_square(std::ssize(expected_), [&](int64_t i) {
      return expected_[i].is_finite() ? expected_[i].value : std::nan("");
    });
  }
  share_not_finite_ = static_cast<double>(std::ranges::count(expected_, false, &Interval::is_finite)) /
                      static_cast<double>(expected_.size());
}

std::vector<Interval> Expectation::compute(std::span<const int64_t> indices) const {
  std::vector<Interval> values(indices.size());
  parallel_for(std::ssize(indices), [&](int64_t i) { values[i] = reference_.element(result_, indices[i]); });
  return values;
}

bool Expectation::leaves_open(const Interval& expected) const {
  // A user's kernel may be written not to overflow where its reference does, or not to pass a NaN on.
  const bool is_excused = is_for_a_user_ && data_ != Data::real && data_ != Data::positive;
  return is_excused && (!expected.is_finite() || std::isinf(rounded(output_.dtype, expected.value)));
}

bool Expectation::is_right(uint64_t bits, const Interval& expected) const {
  if (compares_integers_ && tolerance_ == 0 && expected.is_point())
    return integer_of(output_.dtype, bits) == expected.integer;
  const double found = value_of(output_.dtype, bits);
  return found == expected.value || within(found, expected.value, tolerance_, root_mean_square_) ||
         expected.admits(found, output_.dtype) || leaves_open(expected);
}

bool Expectation::is_conclusive() const {
  return element_count(output_.shape) == 0 ||
         std::ranges::any_of(expected_, [this](const Interval& expected) {
           return !expected.admits_any_number() && !leaves_open(expected);
         });
}

std::optional<std::string> Expectation::check_samples(std::span<const uint64_t> found) const {
  return compare(samples_, expected_, found);
}

std::optional<std::string> Expectation::check(std::span<const int64_t> indices,
                                              std::span<const uint64_t> found) const {
  indices = indices.first(std::min(indices.size(), affordable_));
  return compare(indices, compute(indices), found);
}

std::optional<std::string> Expectation::compare(std::span<const int64_t> indices,
                                                std::span<const Interval> expected,
                                                std::span<const uint64_t> found) const {
  std::string first;
  int64_t wrong = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_right(found[i], expected[i]) || wrong++ > 0) continue;
    const int digits = size_of(output_.dtype) == 8 || !is_float(output_.dtype) ? 17 : 8;
    const std::string right = compares_integers_ ? std::to_string(expected[i].integer)
                                                 : fmt::format("{:.{}g}", expected[i].value, digits);
    first = describe_difference(output_, indices[i], found[i], right) +
            reference_.describe_operands(result_, indices[i]);
  }
  if (wrong == 0) return std::nullopt;
  const bool is_unusual = data_ == Data::offset || data_ == Data::special ||
                          (data_ == Data::exact && !reference_.structure().is_sum());
  return fmt::format("{}; {} of {} elements checked are wrong, on inputs {}{}", first, wrong, indices.size(),
                     describe(data_),
                     is_unusual && is_for_a_user_
                         ? ". If the kernel is not meant for such values, give its inputs a `range`"
                         : "");
}

std::optional<std::string> compare_with_oracle(const TensorDesc& output, std::span<const std::byte> found,
                                               std::span<const std::byte> expected, double tolerance) {
  const int64_t size = size_of(output.dtype);
  const int64_t count = element_count(output.shape);
  if (std::ranges::equal(found, expected)) return std::nullopt;
  const auto expected_at = [&](int64_t i) { return load_element(output.dtype, &expected[i * size]); };
  const double root_mean_square = finite_root_mean_square(count, expected_at);
  // A double cannot tell large 64-bit integers apart.
  const bool by_bits = !is_float(output.dtype) && tolerance == 0;
  const auto bits_at = [&](std::span<const std::byte> bytes, int64_t i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * size], size);
    return bits;
  };
  std::string first;
  int64_t wrong = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double got = load_element(output.dtype, &found[i * size]);
    const double want = expected_at(i);
    const bool right = by_bits ? bits_at(found, i) == bits_at(expected, i)
                               : within(got, want, tolerance, root_mean_square) ||
                                     Interval::exactly(want).admits(got, output.dtype);
    if (right || wrong++ > 0) continue;
    first = describe_difference(output, i, bits_at(found, i),
                                describe_element(output.dtype, bits_at(expected, i)));
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{}; {} of {} elements differ by more than the tolerance of {:g}", first, wrong, count,
                     tolerance);
}

}  // namespace kernmill::worker
