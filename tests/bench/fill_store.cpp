// Grows a store for large_store.py, far faster than compiling could.
//
// Usage: kernmill_fill_store STORE COUNT
//
// The store's one entry, a dense, is copied to COUNT other shapes: eight batch sizes for each pair of the
// other sizes, which share a binary as adapted plans do. The copies are for lookups, and must not be
// launched.

#include <cstdio>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cache/store.hpp"
#include "core/digest.hpp"
#include "core/workload.hpp"

namespace kernmill {
namespace {

constexpr int64_t kBatches = 8;
constexpr int64_t kDepths = 100;

/// large_store.py has the same.
Workload workload_number(int64_t number) {
  const int64_t line = number / kBatches;
  const int64_t depth = 8 * (1 + line % kDepths);
  const Json inputs = {{"x", {2 << number % kBatches, depth}}, {"w", {8 * (1 + line / kDepths), depth}}};
  return Workload::parse({{"op", "dense"}, {"inputs", inputs}});
}

void fill(const std::filesystem::path& folder, int64_t count) {
  cache::Database database(folder);
  cache::Store store(database);
  Entry entry = store.entry(store.keys({}, 1).at(0)).value();
  const std::vector<Trial> trials = store.trials(entry.key);
  const std::string code = store.binary(entry.plan.launches.at(0).binary).value();
  store.remove(entry.key);
  Binaries binaries;
  for (int64_t number = 0; number < count; ++number) {
    if (number % kBatches == 0) {
      const auto binary = std::make_shared<const std::string>(code + std::to_string(number));
      binaries = {{sha256(*binary), binary}};
    }
    const Workload workload = workload_number(number);
    entry.key = entry_key(workload.key(), entry.plan.device.fingerprint, entry.constraints);
    entry.plan.workload = workload.text();
    for (Launch& launch : entry.plan.launches) launch.binary = binaries.begin()->first;
    store.put(entry, binaries, trials, entry.provenance.created_at);
  }
}

}  // namespace
}  // namespace kernmill

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("usage: kernmill_fill_store STORE COUNT");
    kernmill::fill(argv[1], std::stoll(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
