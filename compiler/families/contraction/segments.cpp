#include "compiler/families/contraction/segments.hpp"

#include <string>

#include <fmt/core.h>

namespace kernmill::compiler {

InlineFunction group_end_function(KernelWriter& writer, const SegmentedGemm::Groups& groups) {
  const std::string buffer = writer.read(groups.ends.memory);
  const std::string offset = writer.code(groups.ends.address.offset);
  return {"int64", "group_end", "Args args, index_t group",
          fmt::format("{}[{} + group * {}]", buffer, offset, writer.code(groups.ends.address.step(0)))};
}

InlineFunction scale_function(KernelWriter& writer, const SegmentedGemm::Scales& scales) {
  const auto& [memory, offset, group_step, outer_step, k_step] = scales.values;
  // In this order, since each may add an argument.
  const std::array codes{writer.read(memory), writer.code(offset), writer.code(group_step),
                         writer.code(outer_step), writer.code(k_step)};
  return {fmt::format("GLOBAL const {}*", KernelWriter::storage_type(memory.dtype)), "scale",
          "Args args, index_t group, index_t outer, index_t block",
          fmt::format("{} + ({} + group * {} + (index_t)((uindex_t)outer / {}) * {} + block * {})", codes[0],
                      codes[1], codes[2], scales.outer_block, codes[3], codes[4])};
}

void define_segments(KernelWriter& writer, const SegmentedGemm& gemm) {
  if (gemm.groups) {
    writer.define("GROUPED", 1);
    writer.add(group_end_function(writer, *gemm.groups).code());
  }
  if (!gemm.scales) return;
  writer.define("SCALE_BLOCK", primitive::Matmul::kScaleBlock);
  for (size_t side = 0; side < 2; ++side) {
    const SegmentedGemm::Scales& scales = (*gemm.scales)[side];
    writer.define(side == 0 ? "A_SCALE_LOAD" : "B_SCALE_LOAD", writer.loader(scales.values.memory.dtype));
    writer.add(scale_function(writer, scales).code(side == 0 ? "a_" : "b_"));
  }
}

}  // namespace kernmill::compiler
