#pragma once

#include <array>
#include <optional>

#include "compiler/families/contraction/tensor_core_loop.hpp"
#include "compiler/families/contraction/tma_view.hpp"

namespace kernmill::compiler {

/// A contraction whose operands TMA reaches.
struct TmaProblem {
  ContractionProblem posed;
  std::array<TmaView, 2> views;
  Size k_run;  ///< The length of K's fastest axis.
  int64_t row_bytes = TensorCoreLoop::kRowBytes;

  /// It needs the bounds of all pixels, idle or not.
  static std::optional<TmaProblem> of(const ContractionProblem& bounded, int64_t row_bytes);
};

/// What the GEMMs that load by TMA share: the host's side of tma_producer.cuh.
class TmaLoop : public TensorCoreLoop {
 public:
  explicit TmaLoop(const TmaProblem& problem)
      : TensorCoreLoop(problem.posed, problem.row_bytes), views_(problem.views), k_run_(problem.k_run) {}

 protected:
  bool has_short_steps() const { return row_bytes() < kRowBytes; }
  bool needs_registers(size_t side) const { return views_[side].needs_registers(); }
  std::array<bool, 2> outer_major() const { return {views_[0].outer_major(), views_[1].outer_major()}; }
  /// Of the whole of K.
  int64_t all_steps() const { return k_extent() / k_run_.high() * ceil_div(k_run_.high(), step()); }
  /// What one step asks of TMA, in lines of 128 bytes. Short ones cost more than their bytes, unless
  /// two blocks load them between them.
  double step_lines(const Tiling& tiling, const Pair& group = {1, 1}) const;
  /// Where an operand's rows share L2's lines, or worse its sectors, the tiles that read it do so in turn.
  /// `group` has the tiles, along the rows and the columns, that read as one by multicast.
  double queueing_us(const Tiling& tiling, const Pair& group = {1, 1}) const;
  /// What the launch would take if only L2 held it up.
  double fetching_us(const Tiling& tiling, const Pair& group = {1, 1}) const;
  void define_views(KernelWriter& writer, const Tiling& tiling, const Pair& group = {1, 1}) const;

 private:
  std::array<TmaView, 2> views_;
  Size k_run_;
};

void offer_persistent_gemm(const TmaProblem& problem, Families& families);

}  // namespace kernmill::compiler
