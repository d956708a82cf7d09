#pragma once

#include <array>
#include <memory>
#include <utility>

#include "compiler/families/contraction/contraction.hpp"
#include "compiler/families/epilogue.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/split_k.hpp"

namespace kernmill::compiler {

/// A problem as a contraction: what a main loop is asked to solve.
struct ContractionProblem {
  /// What all main loops of a problem share, since finding it takes walks over the region's expressions.
  struct Shared {
    explicit Shared(const Problem& problem);

    Epilogue epilogue;
    SplitK split_k;
    double tensor_bytes;
    bool epilogue_streams;
  };

  const Problem& problem;
  Contraction contraction;
  std::shared_ptr<const Shared> shared;

  ContractionProblem with(Contraction other) const { return {problem, std::move(other), shared}; }
};

/// A family that solves contractions. This is the part that they share: operands, the epilogue and split-K.
class MainLoop : public Family {
 public:
  /// The kernel finishes up to `most_results` neighbouring results at a time.
  MainLoop(ContractionProblem posed, int64_t most_results);
  MainLoop(const MainLoop&) = delete;
  MainLoop& operator=(const MainLoop&) = delete;

 protected:
  const Problem& problem() const { return problem_; }
  const CostModel& model() const { return problem_.model; }
  const Contraction& contraction() const { return contraction_; }
  const std::array<GemmOperand, 2>& operands() const { return operands_; }
  const SplitK& split_k() const { return shared_->split_k; }
  const Epilogue& epilogue() const { return shared_->epilogue; }
  int64_t out_vector() const { return out_vector_; }

  /// Whether the sums are exact ones of 8-bit integers.
  bool sums_integers() const { return problem_.region.reductions.front().type() == ValueType::integer; }
  /// Whether 32 bits hold each of so many `parts` of such a sum, which are cut at multiples of `step`.
  bool sums_fit(int64_t parts, int64_t step) const;
  bool has_scales() const;
  /// Whether the float32 sums of a few steps must be scaled or made integers before they join the totals.
  bool promotes() const { return sums_integers() || has_scales(); }

  /// These three, and tiles(), are the largest that the ranges allow.
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t k_extent() const { return k_extent_; }
  /// The share of K that the average phase has.
  double mean_share() const { return mean_share_; }
  /// How many tiles of this size there are, over all batches and phases. Groups get the likely number.
  int64_t tiles(int64_t tile_rows, int64_t tile_columns) const;
  /// The same for a launch, which has enough for any groups.
  Size launched_tiles(int64_t tile_rows, int64_t tile_columns) const;
  /// Whether so many `parts` of each tile's K are plainly pointless: the tiles already fill the device
  /// several times over, or a part would not have a whole `step`.
  bool oversplit(int64_t tiles, int64_t parts, int64_t step) const;
  /// Whether tiles of this length cover `extent` with much to spare, where shorter ones exist.
  static bool overhangs(int64_t extent, int64_t tile, int64_t shortest);
  /// The steps of `step` along K that the average block takes.
  double mean_steps(int64_t step, int64_t splits) const;
  /// The bytes of the workload's tensors and of the partial sums.
  double memory_bytes(int64_t splits) const;
  /// About how many instructions it takes to finish and store one result.
  double result_instructions(int64_t splits) const;
  /// Whether finishing a result reads a tensor too large to stay in L1, as a residual is.
  bool epilogue_streams(int64_t splits) const { return splits == 1 && shared_->epilogue_streams; }

  /// A writer whose Config has the contraction's sizes, its operands' addresses and its Result.
  KernelWriter start_template(int64_t splits) const;
  /// Config::A or Config::B.
  static ConfigStruct& operand_config(KernelWriter& writer, size_t side) {
    return writer.config().nested(side == 0 ? "A" : "B");
  }

  /// A writer that has all that work.cl is given. `reach` bounds the kernel's own indices. An operand that
  /// it never `reads` is no argument, so that the caller may free it.
  KernelWriter start_portable(int64_t splits, int64_t reach = 0,
                              std::array<bool, 2> reads = {true, true}) const;
  /// Defines the TILE, EXTENT, VECTOR and ALONG_K of an operand.
  void define_tile(KernelWriter& writer, const GemmOperand& operand, int64_t tile, bool along_k,
                   int64_t vector) const;

 private:
  KernelWriter empty_writer(int64_t splits, int64_t reach) const;

  const Problem& problem_;
  Contraction contraction_;
  std::array<GemmOperand, 2> operands_;
  std::shared_ptr<const ContractionProblem::Shared> shared_;
  int64_t out_vector_;
  double epilogue_instructions_;
  int64_t planes_;
  int64_t rows_;
  int64_t columns_;
  int64_t k_extent_;
  double mean_share_;
};

/// "A_TILE" for the operand "a" and "TILE".
std::string macro_of(const GemmOperand& operand, std::string_view name);

// Each of these adds its main loop if the device and the contraction suit it.
void offer_gemv(const ContractionProblem& posed, Families& families);
void offer_simt_gemm(const ContractionProblem& posed, Families& families);
void offer_cpu_gemm(const ContractionProblem& posed, Families& families);
void offer_warp_specialized_gemm(const ContractionProblem& posed, Families& families);
void offer_multistage_gemm(const ContractionProblem& posed, Families& families);
void offer_cooperative_gemm(const ContractionProblem& posed, Families& families);
/// This one needs the bounds of all pixels, idle or not.
void offer_tma_gemm(const ContractionProblem& bounded, Families& families);

}  // namespace kernmill::compiler
