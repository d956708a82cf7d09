#include "compiler/graph/cold_inputs.hpp"

#include <map>

#include "compiler/region/fusion.hpp"

namespace kernmill::compiler::graph {

std::vector<ColdInputs> cold_inputs(const Partition& partition) {
  std::vector<ColdInputs> cold(partition.regions.size());
  // A CPU shares its last cache with other programs, so a graph does not decide what is in it.
  if (partition.device.is_cpu || partition.device.limits.cache_bytes <= 0) return cold;
  // Half of a partitioned cache holds copies of the other half.
  const double capacity = static_cast<double>(partition.device.limits.cache_bytes) / 2;

  // Not its tensors' sizes, since a lookup reads little of its table.
  std::vector<double> touched_bytes;
  for (const Workload& region : partition.regions)
    touched_bytes.push_back(fuse(*region.graph_with(Variation::batch)).front().region.bytes());

  double traffic = 0;
  std::vector<double> last_used_at(partition.tensors.size());
  // For each input of each region, its cold calls less its warm ones.
  std::vector<std::map<std::string, int64_t>> votes(partition.regions.size());
  // The first run only leaves the cache as the second finds it.
  for (const bool counts : {false, true}) {
    for (const Partition::Call& call : partition.calls) {
      if (call.once) continue;
      for (const auto& [name, tensor] : call.tensors) {
        if (counts && partition.regions[call.region].input(name) != nullptr)
          votes[call.region][name] += traffic - last_used_at[tensor] > capacity ? 1 : -1;
      }
      traffic += touched_bytes[call.region];
      for (const auto& [name, tensor] : call.tensors) {
        last_used_at[tensor] = traffic;
        if (const auto whole = partition.tensors[tensor].within) last_used_at[*whole] = traffic;
      }
    }
  }
  for (size_t region = 0; region < votes.size(); ++region) {
    for (const auto& [name, lead] : votes[region]) {
      if (lead > 0) cold[region].push_back(name);
    }
  }
  return cold;
}

}  // namespace kernmill::compiler::graph
