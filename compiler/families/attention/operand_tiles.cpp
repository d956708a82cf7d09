#include "compiler/families/attention/operand_tiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "compiler/families/attention/pairs_config.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"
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
      mask_(MaskProfile::of(problem.region)),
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

int64_t OperandTiles::load_instructions(bool holds_keys) const {
  int64_t each = attention().paging ? 12 : 2;
  for (const Operand operand : {holds_keys ? Operand::q : Operand::k, holds_keys ? Operand::dy : Operand::v})
    each += 2 + (ceil_div(size_of(operand), 64) * (is_aligned(operand) ? 1 : 48));
  return 8 * each;
}

double OperandTiles::time_us(const ResourceUsage& launch, const Loop& loop) const {
  const CostModel& model = problem_.model;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double warps = real(launch.threads / 32);

  // What one block asks of its unit for one tile.
  const double bytes = real(2 * loop.streamed * (padded(attention().size) + padded(attention().value_size)));
  const double reads = real(loop.streamed_squares + loop.held_squares);
  const double products = real(2 * loop.strips * loop.streamed_squares);
  const double instructions =
      real(loop.instructions) + reads + products + (real(loop.pairs) / 32 * pair_instructions_) +
      (real(load_instructions(loop.holds_keys) * loop.streamed) / real(launch.threads));
  const double stream_cycles = bytes / rates::kAttentionBytesPerCycle;
  const double pipes =
      overlapped({rates::kAttentionIssueSlowdown * instructions * warps / 4,
                  rates::kAttentionTensorSlowdown * products * warps * 2048 / model.mma_rate(),
                  (4 * reads * warps) + (bytes / 128), stream_cycles});

  // Operands are only read, so more of them stay in the cache than of most kernels' tensors.
  const double memory_bytes = 4 * memory_bytes_ < 3 * real(model.limits().cache_bytes) ? 0 : memory_bytes_;
  const double latency = model.latency_cycles(memory_bytes);
  const double ends = (latency * (loop.surveys_keys ? 2 : 1)) +
                      lone_warp_cycles(real(loop.end_instructions)) +
                      (launch.cluster > 1 ? rates::kAttentionClusterCycles : 0);
  const auto wave_cycles = [&](int64_t blocks, double tiles) {
    const double tile =
        overlapped({(rates::kAttentionCyclesPerInstruction * instructions) + rates::kAttentionTileCycles,
                    real(blocks) * pipes, rates::kAttentionLatencyShare * latency / real(loop.stages - 1)});
    return blocks == 0 ? 0 : ends + (real(blocks) * stream_cycles) + (tiles * tile);
  };

  const int64_t stride = loop.streamed * loop.sharers;
  const double all = real(ceil_div((loop.holds_keys ? rows_ : attention().keys).high(), stride));
  // A tile that an edge of the mask crosses counts whole.
  const double edges =
      mask_.edges * real((loop.held / (loop.holds_keys ? 1 : attention().group)) + stride) / real(2 * stride);
  const auto tiles_of = [&](double share) { return std::clamp((all * share) + edges, 1.0, all); };
  const int64_t blocks = ceil_div(launch.blocks, model.units_for(launch.cluster));
  const int64_t resident = model.resident_blocks(launch);
  const double cycles =
      std::max((real(blocks / resident) * wave_cycles(resident, tiles_of(mask_.share))) +
                   wave_cycles(blocks % resident, tiles_of(mask_.share)),
               wave_cycles(1, tiles_of(loop.holds_keys ? mask_.busiest_key : mask_.busiest_query)));

  const double memory_us = model.transfer_us({.blocks = model.limits().units, .memory_bytes = memory_bytes});
  // Copies run so far ahead that these two overlap better than a unit's pipes do.
  return rates::kGpuLaunchUs +
         std::sqrt(overlapped({std::pow(cycles / model.cycles_per_us(), 2), std::pow(memory_us, 2)}));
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
