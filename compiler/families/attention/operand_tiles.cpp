#include "compiler/families/attention/operand_tiles.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/format.h>

#include "compiler/families/attention/pairs_config.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/operation_code.hpp"
#include "compiler/region/tile_bounds.hpp"

namespace kernmill::compiler {
namespace {

/// The elements in a copy of 16 bytes.
constexpr int64_t kChunk = 8;

bool moves_in_chunks(const Access& access, int64_t size) {
  const Affine& address = access.address;
  for (size_t loop = 0; loop < address.steps.size(); ++loop) {
    if (loop != Attention::element && !address.steps[loop].multiple_of(kChunk)) return false;
  }
  return size % kChunk == 0 && address.step(Attention::element).is(1) && address.offset.multiple_of(kChunk) &&
         access.memory.widest_vector() >= kChunk;
}

bool reads_by_key(const Region& region, const Expression& value) {
  return std::ranges::any_of(loads_in(Expressions{value}), [&](const Expression& load) {
    return (region.loops_of(load) & bits_of({Attention::key})) != 0;
  });
}

double instructions_of(const Expressions& values) {
  double total = 0;
  for (const Expression& node : nodes_of(values)) total += instruction_count(node);
  return total;
}

}  // namespace

std::optional<OperandTiles> OperandTiles::of(const Problem& problem) {
  const Attention& attention = *problem.region.attention;
  const auto dtype_of = [&](Operand operand) { return attention.operands[operand].memory.dtype; };
  const DType dtype = dtype_of(Operand::q);
  if (problem.model.cuda_capability() < 80 || (dtype != DType::float16 && dtype != DType::bfloat16) ||
      dtype_of(Operand::k) != dtype || dtype_of(Operand::v) != dtype ||
      (attention.is_gradient() && dtype_of(Operand::dy) != dtype))
    return std::nullopt;
  return OperandTiles(problem);
}

OperandTiles::OperandTiles(const Problem& problem)
    : problem_(problem),
      groups_(attention().batches * attention().kv_heads),
      rows_(attention().rows()),
      vector_(widest_dividing(std::gcd(attention().size, attention().value_size), kChunk)),
      memory_bytes_(attention_bytes(problem.region)) {
  const Region& region = problem.region;
  for (const Access& operand : attention().operands)
    aligned_.push_back(moves_in_chunks(operand, size_of(static_cast<Operand>(aligned_.size()))));

  const auto far = [&](Attention::Loop loop) { return Expression::index(loop, region.extents[loop]); };
  const Expression by_key = tile_bounds(region, attention().visible,
                                        {{Attention::head, far(Attention::last_head)},
                                         {Attention::query, far(Attention::last_query)}})
                                .high;
  if (reads_by_key(region, by_key)) may_see_key_ = by_key;

  // A mask of positions is evaluated only on the tiles along its edge.
  const bool reads_mask = reads_by_key(region, attention().visible);
  const double weighing =
      instructions_of({attention().dropout}) +
      (plain_scale(attention()) ? 0 : instructions_of({attention().score, attention().slope}));
  pair_instructions_ = weighing + (reads_mask ? 4 + instructions_of({attention().visible}) : 0);
  spare_registers_ = 56 + (weighing > 0 ? 24 : 0) + (reads_mask ? 8 : 0) + (attention().paging ? 8 : 0);
}

int64_t OperandTiles::size_of(Operand operand) const {
  return operand == Operand::q || operand == Operand::k ? attention().size : attention().value_size;
}

double OperandTiles::load_instructions(std::span<const Operand> operands) const {
  int64_t each = attention().paging ? 12 : 2;
  for (const Operand operand : operands)
    each += 2 + (ceil_div(size_of(operand), 64) * (is_aligned(operand) ? 1 : 48));
  return static_cast<double>(8 * each);
}

void OperandTiles::add_sizes(KernelWriter& writer) const {
  ConfigStruct& config = writer.config();
  config.add_int("vector", vector_);
  config.add_int("value_size", attention().value_size);
  config.add_size("groups", writer.code(groups_));
  config.add_size("rows", "ROWS");
}

void OperandTiles::configure(KernelWriter& writer, AttentionCode& code, const std::vector<Operand>& operands,
                             const ResourceUsage& launch, int64_t tile_keys, bool surveys_keys) const {
  constexpr std::array kNames{"Q", "K", "V", "Y", "Lse", "Dy"};
  // Fewer than 128 registers would gain little.
  writer.define("RESIDENT_BLOCKS", std::min(problem_.model.resident_blocks(launch), 512 / launch.threads));
  add_sizes(writer);
  add_pairs(writer, code, problem_.region);
  code.define_loads(operands);
  ConfigStruct& config = writer.config();
  for (const Operand operand : operands) {
    ConfigStruct& own = config.nested(kNames.at(operand));
    const Access& access = attention().operands[operand];
    add_operand(writer, own, access.memory);
    own.add_int("size", size_of(operand));
    own.add_bool("is_aligned", is_aligned(operand));
    if (is_aligned(operand)) {
      own.add_function({"index_t", "offset", "Args args, Point at", code.code_of(access.address)});
    } else {
      own.add_int("vector", vector_);
      own.add_function({"void", "load", "Args args, Point at, float* values",
                        fmt::format("load_operand(args, {}, at, values)", static_cast<size_t>(operand))});
    }
  }

  config.add_index("page_size", attention().paging ? attention().paging->page_size : 0);
  if (attention().paging) {
    config.add_size("pages", "PAGES");
    config.add_function({"auto", "page", "Args args, Point at", "page_of(args, at)"});
  }
  config.add_int("tile_keys", tile_keys);
  config.add_bool("surveys_keys", surveys_keys);
  if (surveys_keys && may_see_key_) {
    code.define_function("may_see_key", *may_see_key_);
    config.add_function({"bool", "may_see_key", "Args args, Point at", "::may_see_key(args, at)"});
  }
}

}  // namespace kernmill::compiler
