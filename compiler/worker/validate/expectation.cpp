#include "compiler/worker/validate/expectation.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "compiler/worker/validate/parallel.hpp"

namespace kernmill::worker {
namespace {

/// What an element costs besides its sum, in terms.
constexpr int64_t kTermsPerElement = 1000;
/// Every trial fetches and compares them all.
constexpr int64_t kMaxSamples = 8192;

/// One side or the other of the first or the last boundary between tiles of some likely size.
int64_t tile_edge(int64_t size, std::mt19937_64& random) {
  const int64_t tile = int64_t{2} << (random() % 10);
  if (tile >= size) return size - 1;
  const int64_t boundary = random() % 2 == 0 ? tile : (size - 1) / tile * tile;
  return boundary - static_cast<int64_t>(random() % 2);
}

int64_t sample_index(const Shape& shape, int64_t number, std::mt19937_64& random) {
  // Some kernels tile the flat index.
  if (number % 8 == 7) return tile_edge(element_count(shape), random);
  int64_t index = 0;
  for (const int64_t size : shape) {
    auto at = static_cast<int64_t>(random() % size);
    if (number % 8 == 1 || (number % 8 == 5 && random() % 2 == 0)) at = random() % 2 == 0 ? 0 : size - 1;
    if (number % 4 == 3) at = random() % 3 == 0 ? at : tile_edge(size, random);
    index = index * size + at;
  }
  return index;
}

int64_t affordable_samples(const Workload& reference, const Tensor& output, int64_t budget) {
  int64_t terms = terms_of(reference, output);
  const int64_t total = budget * parallel_threads();
  const int64_t fewest = terms > 4'000'000 ? 2 : 8;
  // The elements of a row share its sums.
  if (std::holds_alternative<Softmax>(reference.op()) || std::holds_alternative<Norm>(reference.op())) {
    if (element_count(output.shape) <= std::max(total, fewest * terms)) terms = 0;
  }
  return std::clamp(total / (terms + kTermsPerElement), fewest, kMaxSamples);
}

/// Whether the bounds of the exact pass are all that a right kernel needs.
bool is_exact_on_whole_numbers(const Workload& workload) {
  return is_sum(workload) && std::visit(
                                 [](const auto& op) {
                                   if constexpr (requires { op.epilogue; }) {
                                     return !op.epilogue || !is_transcendental(*op.epilogue);
                                   } else if constexpr (requires { op.expr; }) {
                                     return !is_transcendental(op.expr);
                                   } else {
                                     return true;
                                   }
                                 },
                                 workload.op());
}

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

std::string describe_difference(const Tensor& output, int64_t index, double found, double expected) {
  const int digits = size_of(output.dtype) == 8 || !is_float(output.dtype) ? 17 : 8;
  return fmt::format("{} is {:.{}g} and should be {:.{}g}", element_name(output, index), found, digits,
                     expected, digits);
}

std::string_view describe(Data data) {
  switch (data) {
    case Data::exact: return "of whole numbers";
    case Data::offset: return "with a large mean";
    case Data::special: return "of extreme values";
    default: return "of random numbers";
  }
}

}  // namespace

std::vector<int64_t> sample_indices(const Shape& shape, int64_t count, uint32_t seed) {
  const int64_t elements = element_count(shape);
  std::vector<int64_t> indices(std::min(elements, count));
  if (elements <= count) {
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  std::mt19937_64 random(seed);
  indices.at(1) = elements - 1;
  for (int64_t i = 2; i < count; ++i) indices[i] = sample_index(shape, i, random);
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());  // NOLINT(modernize-use-ranges)
  return indices;
}

std::string element_name(const Tensor& tensor, int64_t index) {
  return tensor.shape.empty() ? tensor.name : tensor.name + to_string(unravel(index, tensor.shape));
}

double tolerance_for(const Workload& workload, const Tensor& output) {
  const auto* custom = std::get_if<CustomKernel>(&workload.op());
  if (custom != nullptr && custom->tolerance) return *custom->tolerance;
  const Workload* reference = host_reference_of(workload);
  const bool from_reference = reference != nullptr && is_float(output.dtype);
  return std::max(tolerance_of(output.dtype), from_reference ? tolerance_of(*reference) : 0);
}

Expectation::Expectation(const Workload& workload, const Tensor& output, const Patterns& patterns, Data data,
                         int64_t budget)
    : workload_(workload), patterns_(patterns), output_(output), data_(data) {
  const Workload& reference = *host_reference_of(workload);
  const Tensor& result = *std::ranges::find(reference.outputs(), output.name, &Tensor::name);
  if (data != Data::exact || !is_exact_on_whole_numbers(reference))
    tolerance_ = tolerance_for(workload, output);
  if (element_count(result.shape) == 0) return;
  formula_ = formula_for(reference, result, patterns);
  samples_ = sample_indices(result.shape, affordable_samples(reference, result, budget),
                            static_cast<uint32_t>(data));
  expected_ = compute(samples_);
  // One huge result would excuse any other. Kernmill's own kernels keep to the intervals, and need no excuse.
  if (data != Data::special || is_custom(workload)) {
    root_mean_square_ = finite_root_mean_square(std::ssize(expected_), [&](int64_t i) {
      return expected_[i].is_finite() ? expected_[i].value : std::nan("");
    });
  }
  share_not_finite_ = static_cast<double>(std::ranges::count(expected_, false, &Interval::is_finite)) /
                      static_cast<double>(expected_.size());
}

std::vector<Interval> Expectation::compute(std::span<const int64_t> indices) const {
  std::vector<Interval> values(indices.size());
  parallel_for(std::ssize(indices), [&](int64_t i) { values[i] = formula_(indices[i]); });
  return values;
}

bool Expectation::leaves_open(const Interval& expected) const {
  // A user's kernel may be written not to overflow where its reference does, or not to pass a NaN on.
  const bool is_excused = is_custom(workload_) && data_ != Data::real && data_ != Data::positive;
  return is_excused && (!expected.is_finite() || std::isinf(rounded(output_.dtype, expected.value)));
}

bool Expectation::is_right(double found, const Interval& expected) const {
  return found == expected.value || within(found, expected.value, tolerance_, root_mean_square_) ||
         expected.admits(found, output_.dtype) || leaves_open(expected);
}

bool Expectation::is_conclusive() const {
  return expected_.empty() || std::ranges::any_of(expected_, [this](const Interval& expected) {
           return !expected.admits_any_number() && !leaves_open(expected);
         });
}

std::optional<std::string> Expectation::check_samples(std::span<const double> found) const {
  return compare(samples_, expected_, found);
}

std::optional<std::string> Expectation::check(std::span<const int64_t> indices,
                                              std::span<const double> found) const {
  indices = indices.first(std::min(indices.size(), samples_.size()));
  return compare(indices, compute(indices), found);
}

std::optional<std::string> Expectation::compare(std::span<const int64_t> indices,
                                                std::span<const Interval> expected,
                                                std::span<const double> found) const {
  std::string first;
  int64_t wrong = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_right(found[i], expected[i]) || wrong++ > 0) continue;
    first = describe_difference(output_, indices[i], found[i], expected[i].value) +
            describe_operands(*host_reference_of(workload_), patterns_, indices[i]);
  }
  if (wrong == 0) return std::nullopt;
  const bool is_unusual = data_ == Data::offset || data_ == Data::special ||
                          (data_ == Data::exact && !is_sum(*host_reference_of(workload_)));
  return fmt::format("{}; {} of {} elements checked are wrong, on inputs {}{}", first, wrong, indices.size(),
                     describe(data_),
                     is_unusual && is_custom(workload_)
                         ? ". If the kernel is not meant for such values, give its inputs a `range`"
                         : "");
}

std::optional<std::string> compare_with_oracle(const Tensor& output, std::span<const std::byte> found,
                                               std::span<const std::byte> expected, double tolerance) {
  const int64_t size = size_of(output.dtype);
  const int64_t count = element_count(output.shape);
  if (std::ranges::equal(found, expected)) return std::nullopt;
  const auto expected_at = [&](int64_t i) { return load_element(output.dtype, &expected[i * size]); };
  const double root_mean_square = finite_root_mean_square(count, expected_at);
  // A double cannot tell large 64-bit integers apart.
  const bool by_bits = !is_float(output.dtype) && tolerance == 0;
  std::string first;
  int64_t wrong = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double got = load_element(output.dtype, &found[i * size]);
    const double want = expected_at(i);
    const bool right =
        by_bits ? std::ranges::equal(found.subspan(i * size, size), expected.subspan(i * size, size))
                : within(got, want, tolerance, root_mean_square) ||
                      Interval::exactly(want).admits(got, output.dtype);
    if (!right && wrong++ == 0) first = describe_difference(output, i, got, want);
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{}; {} of {} elements differ by more than the tolerance of {:g}", first, wrong, count,
                     tolerance);
}

}  // namespace kernmill::worker
