#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/families/attention/attention_code.hpp"
#include "compiler/families/attention/mask_profile.hpp"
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

  /// What a thread needs for addresses and expressions.
  int64_t spare_registers() const { return spare_registers_; }

  /// What a launch's blocks do: each holds some vectors, and streams tiles of the other kind past them.
  struct Loop {
    bool holds_keys = false;
    int64_t held = 0;
    int64_t streamed = 0;  ///< In a tile.
    int64_t sharers = 1;   ///< The blocks that take those tiles in turns.
    int64_t stages = 2;
    bool surveys_keys = false;
    /// For one warp and one tile: its strips, the squares of 16 by 16 that it reads of the tile and of what
    /// is held, its pairs, and its other instructions.
    int64_t strips = 1;
    int64_t streamed_squares = 0;
    int64_t held_squares = 0;
    int64_t pairs = 0;
    int64_t instructions = 0;
    int64_t end_instructions = 0;  ///< Of a warp, before and after all tiles.
  };
  /// `launch` has the grid, the threads, the registers and the shared memory.
  double time_us(const ResourceUsage& launch, const Loop& loop) const;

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
  /// What all threads together issue to load one streamed vector of each operand.
  int64_t load_instructions(bool holds_keys) const;

  const Problem& problem_;
  Size groups_;
  Size rows_;
  int64_t vector_;
  std::vector<bool> aligned_;
  /// Of a key and the corners of a tile's rows, if that reads memory by the key.
  std::optional<Expression> may_see_key_;
  MaskProfile mask_;
  /// Of the score, its derivative and dropout, and on average of the mask.
  double pair_instructions_ = 0;
  int64_t spare_registers_ = 0;
  double memory_bytes_ = 0;
};

/// Each adds its family if tensor cores can take the problem, which is one of attention.
void offer_mma_attention(const Problem& problem, Families& families);
void offer_mma_attention_gradient(const Problem& problem, Families& families);

}  // namespace kernmill::compiler
