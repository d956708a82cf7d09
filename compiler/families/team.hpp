#pragma once

#include <string_view>

#include "compiler/families/cost_model.hpp"
#include "compiler/families/sweep.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/team.cl: how a block's threads share sums.
struct Team {
  int64_t threads = 1;
  int64_t lanes = 1;
  bool lanes_adjacent = true;
  int64_t unroll = 1;
  Size steps = 1;  ///< Of each lane: a multiple of `unroll`.

  /// Takes enough steps that the lanes cover `items`.
  void cover(const Size& items) { steps = ceil_div(items, lanes * unroll) * unroll; }

  int64_t teams() const { return threads / lanes; }
  /// For combining `count` values.
  int64_t shared_bytes(int64_t count) const { return lanes > 1 ? 4 * count * threads : 0; }
  /// The partial results of a team that meet in shared memory, where teams lie side by side.
  int64_t parts(const CostModel& model) const;
  double combining_instructions(int64_t count) const;
  /// The L1 cycles of a warp's load of `bytes` a thread, where whatever is not adjacent lies `far_bytes`
  /// apart.
  double load_cycles(double bytes, double far_bytes) const;
  /// How many times its bytes such a load costs the cache, which hands out 64 at a time. A store costs the
  /// square of that, as what it leaves of them must be fetched.
  double sector_waste(double bytes, double far_bytes) const;

  void define(KernelWriter& writer) const;
};

/// How a region's rows lie in memory, going by the largest of its terms' reads.
struct RowLayout {
  explicit RowLayout(const Region& region);

  bool along_memory = true;  ///< Neighbours in memory are in one row, and not in neighbouring rows.
  int64_t element_bytes = 4;
  int64_t widest_load = 4;    ///< In elements.
  int64_t widest_vector = 1;  ///< That also divides the run of neighbours in memory.
  double far_bytes = 0;       ///< Between neighbours the other way.
};

/// The kernels' name for a sum, a maximum or a minimum.
std::string_view kind_code(Reduction::Kind kind);

}  // namespace kernmill::compiler
