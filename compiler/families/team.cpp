#include "compiler/families/team.hpp"

#include <algorithm>
#include <cmath>

namespace kernmill::compiler {

double Team::combining_instructions(int64_t count) const {
  const bool crosses_warps = lanes > 1 && (lanes_adjacent ? lanes : threads) > 32;
  return static_cast<double>(count) *
             ((3 * std::log2(lanes)) + (crosses_warps ? 10 + (static_cast<double>(lanes) / 32) : 0)) +
         (crosses_warps ? 40 : 0);
}

double Team::load_cycles(double bytes, double far_bytes) const {
  const auto adjacent = static_cast<double>(std::min<int64_t>(32, lanes_adjacent ? lanes : teams()));
  return warp_access_cycles(bytes, std::min(far_bytes, 128.0) / adjacent);
}

void Team::define(KernelWriter& writer) const {
  constexpr int64_t kShortestChunk = 256;
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(steps.value())));
  writer.define("LANES", lanes);
  writer.define("LANES_ADJACENT", lanes_adjacent ? 1 : 0);
  writer.define("UNROLL", unroll);
  writer.define("STEPS", steps);
  writer.define("CHUNK", steps.derived(round_up(std::max(root, kShortestChunk), unroll)));
}

}  // namespace kernmill::compiler
