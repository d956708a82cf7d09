#include "compiler/families/team.hpp"

#include <algorithm>
#include <cmath>

namespace kernmill::compiler {

int64_t Team::parts(const CostModel& model) const {
  return model.cuda_capability() > 0 ? std::max<int64_t>(1, threads / std::max<int64_t>(teams(), 32)) : lanes;
}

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

double Team::sector_waste(double bytes, double far_bytes) const {
  if (lanes_adjacent) return 1;
  return std::max(1.0, std::min(far_bytes, 64.0) / (bytes * static_cast<double>(teams())));
}

void Team::define(KernelWriter& writer) const {
  constexpr int64_t kShortestChunk = 256;
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(steps.value())));
  const int64_t chunk = round_up(std::max(root, kShortestChunk), unroll);
  writer.define("LANES", lanes);
  writer.define("LANES_ADJACENT", lanes_adjacent ? 1 : 0);
  writer.define("UNROLL", unroll);
  writer.define("STEPS", steps);
  writer.define("CHUNK", steps.varies() ? Size::varying(chunk) : chunk);
}

RowLayout::RowLayout(const Region& region) {
  const Access* read = region.largest_read(region.terms());
  const Affine address = read != nullptr ? read->address : Affine{};
  const auto shortest_step = [&](const Loops& loops) {
    int64_t shortest = INT64_MAX;
    for (const size_t loop : loops) {
      if (!address.step(loop).is(0)) shortest = std::min(shortest, std::abs(address.step(loop).value()));
    }
    return shortest;
  };
  along_memory =
      shortest_step(region.kept) == INT64_MAX || shortest_step(region.reduced) < shortest_step(region.kept);
  if (read != nullptr) element_bytes = read->memory.element_bytes();
  widest_load = std::min(kAlignedSize, kFullAlignment / element_bytes);

  const Sweep sweep{region,
                    {"", along_memory ? region.reduced : region.kept},
                    {"", along_memory ? region.kept : region.reduced}};
  const Axes near = sweep.axes(address, sweep.along);
  const Axes far = sweep.axes(address, sweep.across);
  if (!near.empty()) widest_vector = widest_dividing(near.back().extent, widest_load);
  if (!far.empty()) far_bytes = static_cast<double>(element_bytes * std::abs(far.back().step.offset.value()));
}

std::string_view kind_code(Reduction::Kind kind) {
  if (kind == Reduction::Kind::max) return "MAXIMUM";
  return kind == Reduction::Kind::min ? "MINIMUM" : "SUM";
}

}  // namespace kernmill::compiler
