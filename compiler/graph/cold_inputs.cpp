#include "compiler/graph/cold_inputs.hpp"

#include <algorithm>
#include <map>

#include "compiler/region/fusion.hpp"

namespace kernmill::compiler::graph {
namespace {

/// Which tensors a cache holds while calls run, if it keeps what was used last.
class Cache {
 public:
  explicit Cache(const Partition& partition)
      : partition_(partition),
        // Half of a partitioned cache holds copies of the other half.
        capacity_(static_cast<double>(partition.device.limits.cache_bytes) / 2),
        touched_bytes_(partition.regions.size()),
        last_used_at_(partition.tensors.size()) {
    // Not its tensors' sizes, since a lookup reads little of its table.
    std::ranges::transform(partition.regions, touched_bytes_.begin(), [](const Workload& region) {
      return fuse(*region.graph_with(Variation::batch)).front().region.bytes();
    });
  }

  bool holds(size_t tensor) const { return traffic_ - last_used_at_[tensor] <= capacity_; }

  void run(const Partition::Call& call) {
    if (call.once) return;
    traffic_ += touched_bytes_[call.region];
    for (const auto& [name, tensor] : call.tensors) {
      last_used_at_[tensor] = traffic_;
      if (const auto whole = partition_.tensors[tensor].within) last_used_at_[*whole] = traffic_;
    }
  }

 private:
  const Partition& partition_;
  double capacity_;
  std::vector<double> touched_bytes_;  ///< By region.
  std::vector<double> last_used_at_;   ///< The traffic until then, by tensor.
  double traffic_ = 0;
};

}  // namespace

std::vector<ColdInputs> cold_inputs(const Partition& partition) {
  std::vector<ColdInputs> cold(partition.regions.size());
  // A CPU shares its last cache with other programs, so a graph does not decide what is in it.
  if (partition.device.is_cpu || partition.device.limits.cache_bytes <= 0) return cold;

  // A run finds the cache as the one before has left it.
  Cache cache(partition);
  for (const Partition::Call& call : partition.calls) cache.run(call);
  // For each input of each region, its cold calls less its warm ones.
  std::map<std::pair<size_t, std::string>, int64_t> votes;
  for (const Partition::Call& call : partition.calls) {
    for (const auto& [name, tensor] : call.tensors) {
      if (!call.once && partition.regions[call.region].input(name) != nullptr)
        votes[{call.region, name}] += cache.holds(tensor) ? -1 : 1;
    }
    cache.run(call);
  }
  for (const auto& [input, lead] : votes) {
    if (lead > 0) cold[input.first].push_back(input.second);
  }
  return cold;
}

}  // namespace kernmill::compiler::graph
