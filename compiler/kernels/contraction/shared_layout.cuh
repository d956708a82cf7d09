// The shared memory of a tensor-core GEMM: the stages; the results, over them or behind them; and then what
// producer and consumer warps tell each other, in a kernel that has both.
//
// Config: stages, results_apart and shared_bytes.

#include "contraction/stage.cuh"
#include "cuda/memory.cuh"
#include "cuda/pipeline.cuh"

template <class Config>
struct SharedLayout {
  static constexpr int stages_end = Config::stages * Stage<Config>::bytes;

  // In floats. The padding makes the fragments' writes free of bank conflicts.
  static constexpr int result_pitch = Config::B::tile + (Config::swapped ? 4 : 8);
  static constexpr int results_start = Config::results_apart ? stages_end : 0;
  static constexpr int results_end = results_start + Config::A::tile * result_pitch * 4;

  static constexpr int barriers_start = stages_end > results_end ? stages_end : results_end;
  using Pipeline = ::Pipeline<Config::stages, barriers_start>;

  static constexpr int flags_start = barriers_start + Pipeline::bytes;
  static constexpr int bytes = flags_start + (Config::split_floats ? 4 * Config::stages : 0);

  static_assert(bytes == Config::shared_bytes, "the host's count of shared memory is wrong");

  static INLINE char* stage(int index) { return shared + index * Stage<Config>::bytes; }
  static INLINE unsigned stage_address(int index) {
    return shared_address(shared) + index * Stage<Config>::bytes;
  }
  static INLINE float* results() { return (float*)(shared + results_start); }
  // A byte for each of the four warps that filled a stage with split floats: whether it met an outlier.
  static INLINE char* outlier_flags(int stage) { return shared + flags_start + stage * 4; }
};
