#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "compiler/families/attention/attention_code.hpp"
#include "compiler/families/attention/mask_profile.hpp"
#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/attention/hopper/block.cuh: one launch that holds queries or keys and streams
/// the others past them, with the launch that packs its mask.
class HopperPass {
 public:
  using Operand = Attention::Operand;

  /// The elements in a piece of an operand or a result.
  static constexpr int64_t kVector = 8;

  /// Whether the device has wgmma and TMA, and they can take the operands as they lie.
  static bool serves(const Problem& problem);

  /// What a kernel does with its tiles.
  struct Work {
    bool holds_keys = false;
    bool streams = true;  ///< Or else it only visits the held rows.
    std::vector<Operand> held;
    std::vector<Operand> streamed;
    std::vector<int64_t> multiplied;  ///< The sizes of the vectors of which it takes dot products.
    std::vector<int64_t> summed;      ///< And weighted sums.
    double pair_registers = 0;        ///< Live at once, for each of a thread's pairs.
    double pair_instructions = 0;     ///< Besides those of the workload's expressions.
  };
  struct Tiling {
    int64_t warpgroups = 0;
    int64_t streamed = 0;
    int64_t buffers = 0;  ///< For held tiles.
    bool packs_mask = false;
  };

  /// The problem, the profile and the work must outlive it.
  HopperPass(const Problem& problem, const MaskProfile& profile, const Work& work, Tiling tiling);

  /// The other functions need there to be one.
  Estimate estimate() const;

  /// Adds the launch that packs the mask, if there is one. Returns a writer with the Config that Block takes,
  /// the operands' maps in the order of Operand, and these loads and stores.
  KernelWriter start(const std::vector<Operand>& loads, const std::vector<Attention::Result>& stores,
                     Candidate& candidate) const;
  void finish(KernelWriter writer, std::string_view file, std::string_view name, Candidate& candidate) const;

 private:
  struct PackedMask {
    Size batches;
    int64_t heads;
    Size tiles;
    Size words;
  };

  const Size& held_extent() const { return work_.holds_keys ? attention_.keys : attention_.queries; }
  const Size& streamed_extent() const { return work_.holds_keys ? attention_.queries : attention_.keys; }
  int64_t held() const { return 64 * tiling_.warpgroups; }
  int64_t held_heads() const { return attention_.kv_heads * (work_.holds_keys ? 1 : attention_.group); }
  Size items() const { return attention_.batches * held_heads() * ceil_div(held_extent(), held()); }
  /// A lone warpgroup would leave the tensor cores idle during its softmax, so two such blocks share a unit.
  int64_t resident() const { return tiling_.warpgroups == 1 ? 2 : 1; }
  int64_t slots() const { return problem_.model.limits().units * resident(); }
  int64_t threads() const { return 128 * (tiling_.warpgroups + 1); }
  int64_t launch_registers() const;
  int64_t consumer_registers() const;
  int64_t needed_registers() const;
  int64_t shared_bytes(int64_t stages) const;
  int64_t stages() const;
  bool has_lengths() const { return attention_.length.op() != Op::constant; }
  PackedMask packed_mask() const;

  double step_cycles() const;
  double packing_us() const;

  /// Adds the part of the Config that Tiles takes.
  void add_tiles(KernelWriter& writer, AttentionCode& code) const;
  void add_mask(KernelWriter& writer, const Memory& words, const Memory& sights, bool writes) const;

  const Problem& problem_;
  const Attention& attention_;
  const MaskProfile& profile_;
  const Work& work_;
  Tiling tiling_;
};

/// Adds the family for attention or its gradient, if HopperPass serves the problem.
void offer_wgmma_attention(const Problem& problem, Families& families);

}  // namespace kernmill::compiler
