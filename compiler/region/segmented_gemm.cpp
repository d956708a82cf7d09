// How a product with groups or scales becomes a region's SegmentedGemm.

#include "compiler/region/segmented_gemm.hpp"

#include <algorithm>

#include "compiler/region/builder.hpp"

namespace kernmill::compiler {

/// Empty unless the coordinate is a flat index over some loops, and covers its axis.
std::optional<Loops> RegionBuilder::loops_along(const Expression& coordinate, const Size& extent) {
  const std::optional<Affine> affine = algebra_.affine(coordinate);
  if (!affine || !affine->offset.is(0)) return std::nullopt;
  Loops loops = loops_in(region_.loops_of(coordinate));
  sort_by_steps(loops, *affine);
  const Affine flat = dense_access(region_, loops, {}).address;
  const bool is_flat = std::ranges::all_of(loops, [&](size_t i) { return affine->step(i) == flat.step(i); });
  return is_flat && region_.extent_of(loops) == extent ? std::optional(loops) : std::nullopt;
}

Expression RegionBuilder::lower_segmented(const primitive::Matmul& op, const Node& node,
                                          const Expressions& point) {
  const auto shape_of = [&](size_t operand) -> const Sizes& {
    return graph_->node(node.operands[operand]).value.shape;
  };
  if (product(shape_of(1)) == 0) return 0.0;
  claim_alone("a product with groups or scales");

  const std::optional<Loops> rows = loops_along(point[0], node.value.shape[0]);
  const std::optional<Loops> columns = loops_along(point[1], node.value.shape[1]);
  if (!rows || !columns || (bits_of(*rows) ^ bits_of(*columns)) != bits_of(loops_in(~uint64_t{0})) ||
      (bits_of(*rows) & bits_of(*columns)) != 0) {
    throw Misfit("a product with groups or scales can be written only whole");
  }

  const auto read_of = [&](size_t operand) {
    std::optional<Access> read = view_of(node.operands[operand]);
    if (!read)
      throw Misfit("the operands of a product with groups or scales must be inputs, or views of them");
    return *std::move(read);
  };
  const std::array k_is_last{!op.transpose_a, op.transpose_b};
  const auto matrices_of = [&](size_t operand, size_t side) {
    const Access read = read_of(operand);
    const Sizes& steps = read.address.steps;
    return SegmentedGemm::Matrices{read.memory, read.address.offset, steps.size() > 2 ? steps[0] : 0,
                                   steps.end()[k_is_last[side] ? -2 : -1],
                                   steps.end()[k_is_last[side] ? -1 : -2]};
  };

  SegmentedGemm gemm;
  gemm.outer = {*rows, *columns};
  gemm.depth = shape_of(0)[k_is_last[0] ? 1 : 0];
  if (op.grouped) gemm.groups = SegmentedGemm::Groups{shape_of(1)[0], read_of(2)};
  if (op.scaled) gemm.scales = std::array<SegmentedGemm::Scales, 2>();
  for (size_t side = 0; side < 2; ++side) {
    gemm.operands[side] = matrices_of(side, side);
    if (!op.scaled) continue;
    const size_t scale = node.operands.size() - 2 + side;
    const Size& count = shape_of(scale).end()[k_is_last[side] ? -2 : -1];
    (*gemm.scales)[side] = {matrices_of(scale, side),
                            primitive::Matmul::scale_block(node.value.shape[side], count).value_or(1)};
  }
  region_.segmented = std::make_shared<const SegmentedGemm>(std::move(gemm));
  return reduce({Reduction::Kind::sum, 0.0});
}

}  // namespace kernmill::compiler
