#include "compiler/families/thin/layer.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace kernmill::compiler {
namespace {

Problem without_statistics(Problem problem) {
  problem.region = without_statistics(std::move(problem.region));
  return problem;
}

}  // namespace

std::shared_ptr<const Layer> Layer::of(const Problem& problem, const LayerProduct& product) {
  const Region& region = problem.region;
  const bool ends_with_columns =
      std::ranges::equal(std::span(region.kept).last(product.columns.size()), product.columns);
  if (!product.batch.empty() || !ends_with_columns || region.row_length().varies() ||
      region.extent_of(product.columns).varies()) {
    return nullptr;
  }
  return std::make_shared<const Layer>(problem, product);
}

Layer::Layer(const Problem& own, const LayerProduct& found)
    : problem(own),
      product(found),
      dtype(float_holding(found.x)),
      packed(packed_weights_of(own.region, found, dtype)),
      rows(own.region.extent_of(found.rows)),
      columns(own.region.extent_of(found.columns).value()),
      k(own.region.row_length().value()),
      bytes(own.region.bytes()),
      result(without_statistics(own)),
      split_k(result) {}

std::string Layer::start_code(KernelWriter& writer, const Access& read, const Loops& loops,
                              std::string_view index) const {
  const std::string data = writer.read(read.memory);
  const std::string origin = writer.code(read.address.offset);
  const Axes axes = Sweep{problem.region}.axes(read.address, {index, loops});
  return fmt::format("{} + ({} + {})", data, origin, offset_code(writer, axes, index));
}

bool Layer::starts_are_aligned(const Access& read, const Loops& loops, int64_t bytes_apart) const {
  const int64_t elements = bytes_apart / read.memory.element_bytes();
  return read.memory.alignment >= bytes_apart && read.address.offset.multiple_of(elements) &&
         steps_are_aligned(Sweep{problem.region}.axes(read.address, {"", loops}), elements);
}

const Access* Layer::contiguous_activations() const {
  const Access* read = read_along_k(problem.region, product.x);
  const bool suits = read != nullptr && read->address.step(problem.region.reduced.back()).is(1) &&
                     starts_are_aligned(*read, product.rows, kFullAlignment);
  return suits ? read : nullptr;
}

void Layer::define_operands(KernelWriter& writer) const {
  std::vector<VectorCode::Assignment> assignments;
  for (const PackedWeights::Step& step : packed.value().steps)
    assignments.push_back({fmt::format("values[{}]", assignments.size()), step.operand});
  VectorCode code(writer, {problem.region, {"k", problem.region.reduced}, {"column", product.columns}});
  const std::string body = code.assign("operands", assignments);
  writer.add(fmt::format(
      "INLINE void operands(Args args, index_t column, index_t k, float* values) {{\n{}}}\n", body));
}

int64_t step_bits(const PackedWeights& weights, bool PackedWeights::Step::* member) {
  int64_t bits = 0;
  for (size_t step = 0; step < weights.steps.size(); ++step)
    bits |= int64_t{weights.steps[step].*member} << step;
  return bits;
}

void offer_layer_products(const Problem& problem, Families& families) {
  const bool is_gemm = problem.region.gemm.has_value();
  if (!is_gemm && !gains_by_computing_operands(problem.region)) return;
  const std::optional<LayerProduct> product = layer_product_of(problem.region);
  if (!product) return;
  if (!is_gemm) offer_unpacked(problem, *product, families);

  // Beyond these, the GEMMs take plain weights as fast.
  constexpr int64_t kMostPlainRows = 16;
  const bool may_be_thin = problem.model.cuda_capability() >= 80 &&
                           problem.region.extent_of(product->rows).high() <= kMostPlainRows;
  if (!product->is_quantised && !may_be_thin) return;
  if (const std::shared_ptr<const Layer> layer = Layer::of(problem, *product)) {
    offer_thin_gemm(layer, families);
    offer_packed_gemv(layer, families);
  }
}

}  // namespace kernmill::compiler
