#pragma once

#include <optional>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {

/// What the GEMMs on tensor cores share: the host's side of stage.cuh, shared_layout.cuh and epilogue.cuh.
class TensorCoreLoop : public MainLoop {
 public:
  /// Both operands must have one dtype, which the tensor cores take, or be 8-bit integers.
  explicit TensorCoreLoop(const ContractionProblem& posed, int64_t row_bytes = kRowBytes);

  /// What a stage has of K, unless the steps are short.
  static constexpr int64_t kRowBytes = 128;

  bool is_promising(const KnobValues& knobs) const override;
  bool sums_columns(const KnobValues& knobs) const override { return can_sum_columns(tiling_of(knobs)); }

 protected:
  struct Tiling {
    int64_t m = 0;  ///< The tile as the instructions see it.
    int64_t n = 0;
    bool swapped = false;  ///< M runs along the columns.
    int64_t stages = 2;
    int64_t cluster = 1;  ///< Blocks that share a tile's K.
    int64_t splits = 1;   ///< Clusters that do.
    bool wgmma = true;
    bool results_apart = false;  ///< The staged results have room of their own, behind the stages.

    /// Along the rows, or along the columns.
    int64_t side(size_t operand) const { return (operand == 0) == swapped ? n : m; }
    int64_t consumers() const { return m == 256 ? 256 : 2 * m; }
    /// The row tiles that are taken before the next column.
    int64_t band_rows() const { return 2048 / std::max<int64_t>(128, side(0)); }
    int64_t accumulators() const { return m * n / consumers(); }
  };

  /// What one part of a block's work asks of its unit. Instructions are those of all of the block's threads.
  struct Cost {
    double instructions = 0;
    double l1_cycles = 0;
    double tensor_cycles = 0;
    double waiting_cycles = 0;  ///< The longest chain of waits and of one thread's instructions.

    double cycles() const;
    Cost operator+(const Cost& other) const;
    Cost operator*(double times) const;
  };

  /// Reads the knobs tile_m, tile_n, swapped, stages, cluster and split_k.
  static Tiling tiling_of(const KnobValues& knobs);

  DType dtype() const { return contraction().a.memory.dtype; }
  /// Of K in a stage, in bytes and in elements.
  int64_t row_bytes() const { return row_bytes_; }
  int64_t step() const { return step_; }
  /// The share of a usual step that one is.
  double step_share() const { return static_cast<double>(row_bytes_) / kRowBytes; }
  /// An outer-major tile is made of panels that are so many elements wide.
  int64_t panel() const { return kRowBytes * step_ / row_bytes_; }
  /// Whether float32 must stay exact, and so is split into two tf32 parts.
  bool splits_floats() const { return dtype() == DType::float32 && !problem().allows_tf32; }
  /// Of a consumer thread. Split floats have a step's accumulators beside the totals.
  int64_t accumulator_registers(const Tiling& tiling) const {
    return (splits_floats() ? 2 : 1) * tiling.accumulators();
  }
  int64_t shared_bytes(const Tiling& tiling) const;
  bool can_sum_columns(const Tiling& tiling) const;
  /// For each result.
  double summing_instructions(const Tiling& tiling) const;
  /// Why no loader could make this tiling work.
  std::optional<std::string_view> objection(const Tiling& tiling,
                                            const std::array<bool, 2>& outer_major) const;

  /// One step, without its loads.
  Cost multiplying(const Tiling& tiling) const;
  static Cost staging(const Tiling& tiling);
  Cost storing(const Tiling& tiling, int64_t storers) const;
  double latency_cycles(const Tiling& tiling) const;
  /// More than memory_bytes() where K does not fill a step, since too few bytes are then in flight.
  double effective_bytes(int64_t splits) const;
  /// Of blocks that each take one tile: they start, take `steps` steps, and end. It lacks the registers.
  ResourceUsage block_usage(const Tiling& tiling, int64_t threads, const Cost& ends, const Cost& each,
                            double steps) const;
  /// The compile time of all but the loader.
  double base_build_seconds(const Tiling& tiling) const;

  /// A writer whose Config has all but what the loader and the kernel itself need.
  KernelWriter start_tiling(const Tiling& tiling, const std::array<bool, 2>& outer_major) const;
  /// One for each tile and each share of its K.
  Size launched_blocks(const Tiling& tiling) const;
  /// Adds the launch of the template `kernel` in `file`, and the one that sums its splits.
  void finish(KernelWriter writer, std::string_view file, std::string_view kernel, const Tiling& tiling,
              const Size& blocks, const ResourceUsage& usage, Candidate& candidate) const;

 private:
  /// For the blocks of a cluster to add up their shares of a tile.
  double exchange_cycles(const Tiling& tiling) const;
  int64_t stages_bytes(const Tiling& tiling) const {
    return tiling.stages * (splits_floats() ? 2 : 1) * (tiling.m + tiling.n) * row_bytes_;
  }
  /// How many times more cache lines the results touch than they would side by side.
  double scattering() const {
    return contraction().columns.empty() || contraction().columns.back().out.offset.is(1) ? 1 : 2;
  }

  int64_t row_bytes_;
  int64_t step_ = row_bytes_ / size_of(dtype());
  int64_t result_bytes_ = epilogue().result_bytes();
  bool suits_column_sums_;
};

}  // namespace kernmill::compiler
