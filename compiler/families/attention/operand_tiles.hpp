#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "compiler/families/attention/attention_code.hpp"
#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/attention/operand_tile.cuh and visible_tiles.cuh, which the families of
/// mma.sync share.
class OperandTiles {
 public:
  using Operand = Attention::Operand;

  /// Empty unless the device's tensor cores take the operands as they are. The problem must outlive it.
  static std::optional<OperandTiles> of(const Problem& problem);

  const Problem& problem() const { return problem_; }
  const Attention& attention() const { return *problem_.region.attention; }
  Size groups() const { return groups_; }
  Size rows() const { return rows_; }
  /// The elements in a piece of a result, or of an operand that cp.async cannot reach.
  int64_t vector() const { return vector_; }

  /// The elements of a vector, as tensor cores take them.
  static int64_t padded(int64_t size) { return round_up(size, 16); }
  static int64_t tile_bytes(int64_t vectors, int64_t size) { return vectors * round_up(size, 64) * 2; }
  /// In floats.
  static int64_t result_pitch(int64_t size) { return padded(size) + 8; }

  /// Whether a block that takes so many tiles of keys gains by reading a mask ahead of their loads.
  bool surveys_keys(int64_t tiles) const { return may_see_key_ && tiles > 2; }

  /// What all threads together issue to load one vector of each of these.
  double load_instructions(std::span<const Operand> operands) const;
  /// For each pair: of the score, its derivative and dropout, and on average of the mask.
  double pair_instructions() const { return pair_instructions_; }
  /// What a thread needs for addresses and expressions.
  int64_t spare_registers() const { return spare_registers_; }
  /// The distinct bytes of the operands and the results.
  double memory_bytes() const { return memory_bytes_; }

  /// Gives a Config `vector`, `value_size`, groups() and rows().
  void add_sizes(KernelWriter& writer) const;
  /// Gives it those, Pairs, a struct for each operand, the pages, and what a TileWalk takes. Sets the
  /// registers that the launch's threads may use.
  void configure(KernelWriter& writer, AttentionCode& code, const std::vector<Operand>& operands,
                 const ResourceUsage& launch, int64_t tile_keys, bool surveys_keys) const;

 private:
  explicit OperandTiles(const Problem& problem);

  int64_t size_of(Operand operand) const;
  bool is_aligned(Operand operand) const { return aligned_.at(operand); }

  const Problem& problem_;
  Size groups_;
  Size rows_;
  int64_t vector_;
  std::vector<bool> aligned_;
  /// Of a key and the corners of a tile's rows, if that reads memory by the key.
  std::optional<Expression> may_see_key_;
  double pair_instructions_ = 0;
  int64_t spare_registers_ = 0;
  double memory_bytes_ = 0;
};

/// Each adds its family if tensor cores can take the problem, which is one of attention.
void offer_mma_attention(const Problem& problem, Families& families);
void offer_mma_attention_gradient(const Problem& problem, Families& families);

}  // namespace kernmill::compiler
