#include "compiler/families/attention/operand_map.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;

/// TMA's coordinates have 32 bits, and its strides 40.
constexpr int64_t kMostCoordinate = int64_t{1} << 30;
constexpr int64_t kMostStride = int64_t{1} << 38;
constexpr int64_t kChunk = 8;

/// Rows, heads and batches.
std::array<Image::Dim, 3> outer_dims(const Attention& attention, Operand operand) {
  const Affine& address = attention.operands.at(operand).address;
  const Image::Dim batches{attention.batches, address.step(Attention::batch)};
  if (operand == Operand::k || operand == Operand::v) {
    return {{{attention.keys, address.step(Attention::key)},
             {attention.kv_heads, address.step(Attention::kv_head)},
             batches}};
  }
  return {{{attention.queries, address.step(Attention::query)},
           {attention.kv_heads * attention.group, address.step(Attention::head)},
           batches}};
}

}  // namespace

int64_t vector_size(const Attention& attention, Operand operand) {
  return operand == Operand::q || operand == Operand::k ? attention.size : attention.value_size;
}

bool has_tensor_map(const Attention& attention, Operand operand) {
  const Access& access = attention.operands.at(operand);
  const Size& offset = access.address.offset;
  const auto dims = outer_dims(attention, operand);
  const auto is_usable = [](const Image::Dim& dim) {
    return dim.extent.low() >= 1 && dim.extent.high() <= kMostCoordinate &&
           (dim.stride.is(0) ||
            (dim.stride.low() >= 1 && dim.stride.high() <= kMostStride && dim.stride.multiple_of(kChunk)));
  };
  return access.memory.element_bytes() == 2 && access.memory.alignment >= kFullAlignment &&
         vector_size(attention, operand) % kChunk == 0 && access.address.step(Attention::element).is(1) &&
         offset.multiple_of(kChunk) && offset.low() >= 0 && offset.high() <= kMostCoordinate &&
         std::ranges::all_of(dims, is_usable) && (!dims[0].stride.is(0) || dims[0].extent.is(1));
}

void add_tensor_map(KernelWriter& writer, const Attention& attention, Operand operand, int64_t rows) {
  // The driver's CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion.
  constexpr int kAny16Bits = 1;
  constexpr int kSwizzle128Bytes = 3;
  constexpr int kPromote128Bytes = 2;
  constexpr std::array kNames{"Q", "K", "V", "Y", "LSE", "DY"};

  const Access& access = attention.operands.at(operand);
  const int64_t size = vector_size(attention, operand);
  TensorMap map{.buffer = access.memory.buffer,
                .data_type = kAny16Bits,
                .box_dim = {64, rows, 1, 1},
                .element_strides = {1, 1, 1, 1},
                .swizzle = kSwizzle128Bytes,
                .l2_promotion = kPromote128Bytes};
  Formulas formulas;
  // A map begins where its buffer does, and so takes in what lies before the operand. No box goes there.
  map.global_dim.push_back(note_size(formulas, "/global_dim/0", access.address.offset + size));
  const auto dims = outer_dims(attention, operand);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto& [extent, stride] = dims.at(axis);
    const bool moves = !stride.is(0);
    map.global_dim.push_back(
        note_size(formulas, fmt::format("/global_dim/{}", axis + 1), moves ? extent : 1));
    map.global_strides.push_back(
        note_size(formulas, fmt::format("/global_strides/{}", axis), (moves ? stride : size) * 2));
  }
  writer.tensor_map(fmt::format("map_of_{}", kNames.at(operand)), std::move(map), std::move(formulas));

  ConfigStruct& config = writer.config().nested(kNames.at(operand));
  config.add_int("size", size);
  config.add_size("origin", writer.code(access.address.offset));
  config.add_bool("has_heads", !dims[1].stride.is(0));
  config.add_bool("has_batches", !dims[2].stride.is(0));
}

}  // namespace kernmill::compiler
