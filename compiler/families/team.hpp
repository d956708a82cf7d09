#pragma once

#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/team.cl: how a block's threads share sums.
struct Team {
  int64_t threads = 1;
  int64_t lanes = 1;
  bool lanes_adjacent = true;
  int64_t unroll = 1;
  Size steps = 1;  ///< Of each lane: a multiple of `unroll`.

  /// Takes enough steps that the lanes cover `items`.
  void cover(Size items) { steps = ceil_div(items, lanes * unroll) * unroll; }

  int64_t teams() const { return threads / lanes; }
  /// For combining `count` values.
  int64_t shared_bytes(int64_t count) const { return lanes > 1 ? 4 * count * threads : 0; }
  double combining_instructions(int64_t count) const;
  /// The L1 cycles of a warp's load of `bytes` a thread, where whatever is not adjacent lies `far_bytes`
  /// apart.
  double load_cycles(double bytes, double far_bytes) const;

  void define(KernelWriter& writer) const;
};

}  // namespace kernmill::compiler
