#include "compiler/region/layer_product.hpp"

#include <algorithm>

#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

/// Each block of a thin product computes the activations again, so they must be little beside its weights.
constexpr int64_t kMostComputedRows = 4;
constexpr int64_t kMostComputedActivations = 16384;
constexpr int64_t kLeastColumns = 256;

/// Unlike Region::loops_of(), it does not take a reduction's result to change with every row.
uint64_t own_loops(const Region& region, const Expression& value) {
  uint64_t loops = 0;
  for (const Expression& node : nodes_of(value)) {
    if (node.op() == Op::index) loops |= region.loops_of(node);
    if (node.op() == Op::load) loops |= region.loops_of(Expression::load(node.source(), node.dtype(), {}));
  }
  return loops;
}

double elements_of(const Region& region, const Expression& value) {
  const uint64_t loops = own_loops(region, value);
  double elements = 1;
  for (size_t loop = 0; loop < region.extents.size(); ++loop) {
    if ((loops >> loop & 1) != 0) elements *= static_cast<double>(region.extents[loop].value());
  }
  return elements;
}

bool is_quantised(const Region& region, const Expression& w, const Expression& x) {
  const Access* largest = region.largest_read(std::span(&w, 1));
  if (largest == nullptr || info_of(largest->memory.dtype).type != ValueType::integer || uses_reduction(w))
    return false;
  return region.read_bytes(std::span(&w, 1)) <
         elements_of(region, w) * static_cast<double>(size_of(float_holding(x)));
}

bool ends_in_product(const Region& region) {
  if (region.reductions.empty() || region.reduced.empty() || region.sliding || region.attention ||
      !region.written(false).empty()) {
    return false;
  }
  const Reduction& last = region.reductions.back();
  const auto is_statistic = [](const Reduction& reduction) {
    return !reduction.selection && reduction.type() == ValueType::real &&
           (reduction.kind == Reduction::Kind::sum || reduction.kind == Reduction::Kind::moments);
  };
  const size_t last_slot = (region.reductions.size() - 1) * Reduction::kSlots;
  const auto is_other_result = [&](const Expression& node) {
    return node.op() == Op::reduced && node.source() != last_slot;
  };
  return last.kind == Reduction::Kind::sum && last.term.op() == Op::multiply &&
         std::ranges::all_of(region.reductions, is_statistic) &&
         std::ranges::none_of(nodes_of(region.written(true)), is_other_result);
}

}  // namespace

std::optional<LayerProduct> layer_product_of(const Region& region) {
  if (!ends_in_product(region)) return std::nullopt;
  const Expressions& factors = region.reductions.back().term.operands();
  LayerProduct product{factors[0], factors[1]};
  if (elements_of(region, product.x) > elements_of(region, product.w) &&
      is_quantised(region, product.x, product.w))
    std::swap(product.x, product.w);
  product.is_quantised = is_quantised(region, product.w, product.x);
  if (!product.is_quantised && read_along_k(region, product.w) == nullptr) return std::nullopt;

  uint64_t of_x = own_loops(region, product.x);
  for (size_t r = 0; r + 1 < region.reductions.size(); ++r)
    of_x |= own_loops(region, region.reductions[r].term);
  const uint64_t of_w = region.loops_of(product.w);
  for (const size_t loop : region.kept) {
    const bool moves_x = (of_x >> loop & 1) != 0;
    ((of_w >> loop & 1) == 0 ? product.rows : (moves_x ? product.batch : product.columns)).push_back(loop);
  }
  if (product.columns.empty()) return std::nullopt;
  return product;
}

bool gains_by_computing_operands(const Region& region) {
  const std::optional<LayerProduct> product = layer_product_of(region);
  if (!product) return false;
  if (read_along_k(region, product->x) != nullptr) return product->is_quantised;
  const int64_t rows = region.extent_of(product->rows).high();
  const DType dtype = float_holding(product->x);
  return size_of(dtype) == 2 && float_holding(product->w, dtype) == dtype && product->batch.empty() &&
         rows <= kMostComputedRows && rows * region.row_length().high() <= kMostComputedActivations &&
         region.extent_of(product->columns).low() >= kLeastColumns;
}

Region without_statistics(Region region) {
  region.reductions.erase(region.reductions.begin(), region.reductions.end() - 1);
  for (Region::Write& write : region.writes) {
    write.value = rewritten(write.value, [](const Expression& node, Expressions operands) {
      return node.op() == Op::reduced ? Expression::reduced(0, node.type())
                                      : node.with_operands(std::move(operands));
    });
  }
  return region;
}

const Access* read_along_k(const Region& region, const Expression& value) {
  if (value.op() != Op::load) return nullptr;
  const Access& read = region.reads[value.source()];
  const auto goes_forward = [](const Size& step) { return step.low() >= 0; };
  if (!read.is_plain() || !std::ranges::all_of(read.address.steps, goes_forward)) return nullptr;
  const auto breaks = [&](size_t outer, size_t inner) {
    return read.address.step(outer) != read.address.step(inner) * region.extents[inner];
  };
  return std::ranges::adjacent_find(region.reduced, breaks) == region.reduced.end() ? &read : nullptr;
}

DType float_holding(const Expression& value, DType narrow) {
  // The whole numbers of a bfloat16, which a float16 has too.
  constexpr Bounds kExact{-256, 256};
  const auto is_held = [&](const Expression& operand) { return float_holding(operand, narrow) == narrow; };
  const Expressions& operands = value.operands();
  bool holds = false;
  if (value.type() != ValueType::real) {
    holds = value.bounds().within(kExact);
  } else if (value.op() == Op::constant) {
    holds = rounded(narrow, value.real()) == value.real();
  } else if (value.op() == Op::load) {
    holds = value.dtype() == narrow;
  } else if (value.op() == Op::cast) {
    holds = value.dtype() == narrow || (value.dtype() == DType::float32 && is_held(operands[0]));
  } else if (value.op() == Op::negate) {
    holds = is_held(operands[0]);
  } else if (value.op() == Op::where && operands[1].op() != Op::where) {
    holds = is_held(operands[1]) && is_held(operands[2]);
  }
  return holds ? narrow : DType::float32;
}

DType float_holding(const Expression& value) {
  const DType half = float_holding(value, DType::float16);
  return half == DType::float16 ? half : float_holding(value, DType::bfloat16);
}

}  // namespace kernmill::compiler
