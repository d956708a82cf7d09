#include "compiler/worker/validate/samples.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/parallel.hpp"

namespace kernmill::worker {
namespace {

/// What a sample costs besides its work, in terms.
constexpr double kTermsPerSample = 900;
/// Every trial fetches and compares them all.
constexpr int64_t kMaxSamples = 8192;
constexpr double kLongWork = 4e6;
/// Fewer samples than this get neighbours, if those are cheap.
constexpr size_t kFewSamples = 64;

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

/// A long sum reads each of its inputs once. Only a deep graph needs far more than that for one element.
bool is_out_of_reach(const Reference& reference, double work) {
  double inputs = 0;
  for (const Node* node : reference.structure().live_nodes())
    inputs += node->operands.empty() ? static_cast<double>(product(node->value.shape).value()) : 0;
  return work >
         std::max({0x1p32, 200 * inputs, 200 * static_cast<double>(reference.structure().most_terms())});
}

int64_t affordable_samples(const Reference& reference, const Graph::Output& output, int64_t budget) {
  const auto total = static_cast<double>(budget * parallel_threads());
  const double one = reference.work(output, 1);
  if (is_out_of_reach(reference, one)) return 0;
  const int64_t fewest = one > kLongWork ? 2 : 8;
  // The elements of a row share its sums, which are free if all rows are affordable.
  const auto elements = static_cast<double>(product(output.tensor.shape).value());
  const double all_rows = reference.work(output, elements) - reference.work(output, elements, true);
  const bool rows_are_known =
      all_rows <= std::max(total, reference.work(output, static_cast<double>(fewest)));
  int64_t count = fewest;
  for (int64_t step = kMaxSamples / 2; step > 0; step /= 2) {
    const auto more = static_cast<double>(count + step);
    if (more * kTermsPerSample + reference.work(output, more, rows_are_known) <= total) count += step;
  }
  return std::min(count, kMaxSamples);
}

void sort_and_deduplicate(std::vector<int64_t>& indices) {
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());  // NOLINT(modernize-use-ranges)
}

/// Moves every other sample, but the first and the last, to a place that one of the input's values names.
void aim_samples(std::vector<int64_t>& indices, const Shape& shape, const IndexInput& input,
                 const Pattern& values) {
  int64_t places = 1;
  for (const size_t axis : input.names_axes) places *= axis < shape.size() ? shape[axis] : 0;
  if (input.names_axes.empty() || places != input.extent) return;
  for (size_t i = 1; i + 1 < indices.size(); i += 2) {
    int64_t place = values.integer_of(values.choice(static_cast<int64_t>(i) % input.elements));
    if (place < 0) place += places;
    if (place < 0 || place >= places) continue;
    Shape point = unravel(indices[i], shape);
    for (size_t n = input.names_axes.size(); n-- > 0;) {
      const size_t axis = input.names_axes[n];
      point[axis] = place % shape[axis];
      place /= shape[axis];
    }
    indices[i] = ravel(point, shape);
  }
  sort_and_deduplicate(indices);
}

/// Adds samples that differ from those at hand only along axes where they share the costly work, as the
/// elements of a norm's row do.
void add_neighbours(std::vector<int64_t>& indices, const Reference& reference, const Graph::Output& output,
                    int64_t budget) {
  const Shape shape = values_of(output.tensor.shape);
  const double total =
      std::max(static_cast<double>(budget * parallel_threads()), reference.work(output, 1)) / 4;
  const auto affordable = [&](AxisSet varied) {
    const double each = kTermsPerSample + reference.further_work(output, {1, varied});
    return std::min(static_cast<int64_t>(total / each), kMaxSamples / 8);
  };
  AxisSet varied = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const AxisSet more = varied | AxisSet{1} << axis;
    if (shape[axis] > 1 &&
        affordable(more) > std::max(std::ssize(indices), varied != 0 ? affordable(varied) / 2 : 0))
      varied = more;
  }
  if (varied == 0) return;
  const size_t independent = indices.size();
  std::set<int64_t> taken(indices.begin(), indices.end());
  const std::vector<int64_t> others = sample_indices(shape, affordable(varied), 0);
  for (size_t i = 0; i < others.size(); ++i) {
    Shape point = unravel(indices[i % independent], shape);
    const Shape other = unravel(others[i], shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      point[axis] = (varied >> axis & 1) != 0 ? other[axis] : point[axis];
    if (const int64_t index = ravel(point, shape); taken.insert(index).second) indices.push_back(index);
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
  sort_and_deduplicate(indices);
  return indices;
}

Samples choose_samples(const Reference& reference, const Graph::Output& output,
                       const IndexInputs& index_inputs, int64_t budget, uint32_t seed) {
  const Shape shape = values_of(output.tensor.shape);
  const int64_t count = element_count(shape) > 0 ? affordable_samples(reference, output, budget) : 0;
  if (count == 0) return {};
  std::vector<int64_t> indices = sample_indices(shape, count, seed);
  if (element_count(shape) <= count) return {indices, indices.size()};
  for (const auto& [name, input] : index_inputs)
    aim_samples(indices, shape, input, reference.patterns().at(name));
  const size_t independent = indices.size();
  if (independent < kFewSamples) add_neighbours(indices, reference, output, budget);
  return {indices, independent, indices.size() > independent && reference.work(output, 1) > kLongWork};
}

}  // namespace kernmill::worker
