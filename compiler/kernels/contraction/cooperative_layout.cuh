// The shared memory of cooperative_gemm.cu: the stages, each warp's room for sums, a tile of results if TMA
// copies them, each stage's scales, the pipeline's barriers, and the table of groups.
//
// Config: stages, shared_bytes, copies, scaled and group_slots.

#include "contraction/stage.cuh"
#include "cuda/memory.cuh"
#include "cuda/pipeline.cuh"

template <class Config>
struct CooperativeLayout {
  using Stage = ::Stage<Config>;

  static constexpr int results_start = Config::stages * Stage::bytes;
  static constexpr int warp_results = 16 * 32;
  static constexpr int tile_start = results_start + Config::consumers / 32 * warp_results * 4;
  static constexpr int scales_start = tile_start + (Config::copies ? 2 * Stage::M::tile * Stage::N::tile : 0);
  static constexpr int stage_scales = Config::scaled ? Stage::M::tile + Stage::N::tile : 0;
  static constexpr int barriers_start = scales_start + Config::stages * stage_scales * 4;
  using Pipeline = ::Pipeline<Config::stages, barriers_start>;
  static constexpr int groups_start = barriers_start + Pipeline::bytes;

  static_assert(groups_start + Config::group_slots * 8 == Config::shared_bytes,
                "the host's count of shared memory is wrong");

  static INLINE unsigned stage_address(int index) { return shared_address(shared) + index * Stage::bytes; }
  template <class Sum>
  static INLINE Sum* results(int warp) {
    return (Sum*)(shared + results_start) + warp * warp_results;
  }
  static INLINE unsigned short* tile_row(int row) {
    return (unsigned short*)(shared + tile_start) + row * Stage::N::tile;
  }
  // Those along M, and then those along N.
  static INLINE float* scales(int stage) { return (float*)(shared + scales_start) + stage * stage_scales; }
};
