// Measures the cost model: times some of its proposals for each workload of a manifest, and says how much of
// the best one's speed the very first has. Each trial goes to stdout as a line of JSON.

#include <atomic>
#include <cmath>
#include <fstream>
#include <thread>

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "compiler/space.hpp"
#include "compiler/worker/worker_pool.hpp"
#include "tests/support/devices.hpp"

namespace kernmill {
namespace {

compiler::Verdict measure(compiler::Bench& bench, const Workload& workload,
                          const compiler::Candidate& candidate, Json& record) {
  try {
    const auto start = std::chrono::steady_clock::now();
    const compiler::Runnable runnable = build_runnable(bench, workload, candidate);
    record["build_s"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return bench.trial({.workload = workload, .candidate = runnable}, {});
  } catch (const std::runtime_error& error) {
    return {.status = TrialStatus::launch_error, .message = error.what()};
  }
}

/// The first few, and the rest at even steps.
std::vector<Config> thinned(const std::vector<Config>& all, size_t count) {
  if (all.size() <= count) return all;
  const size_t head = (count + 2) / 3;
  std::vector<Config> kept;
  kept.reserve(count);
  for (size_t i = 0; i < count; ++i)
    kept.push_back(all[i < head ? i : head + ((i - head) * (all.size() - head) / (count - head))]);
  return kept;
}

/// One output of a workload, and the times of its proposals.
struct Sweep {
  std::string name;
  Workload workload;
  std::unique_ptr<compiler::Space> space;
  std::vector<Config> configs;
  std::vector<double> times;

  void time(compiler::Bench& bench, size_t rank) {
    const compiler::Lowered lowered = space->lower(configs[rank]);
    if (std::holds_alternative<compiler::Refusal>(lowered)) return;
    const auto& candidate = std::get<compiler::Candidate>(lowered);
    Json record{{"name", name},
                {"output", workload.outputs()[0].name},
                {"rank", rank},
                {"estimate_us", candidate.estimate_us}};
    const compiler::Verdict verdict = measure(bench, workload, candidate, record);
    record["trial"] = Trial{candidate.config, verdict.status, verdict.time_us, verdict.message};
    fmt::print("{}\n", dump_json(record));
    std::fflush(stdout);
    if (verdict.status == TrialStatus::ok) times[rank] = verdict.time_us;
  }

  /// The first proposal's share of the best speed.
  double report() const {
    const auto best = std::ranges::min_element(times);
    fmt::print(stderr, "{} {}: first {:.1f} us, best {:.1f} us, {} failed; {}\n", name,
               workload.outputs()[0].name, times[0], *best, std::ranges::count(times, INFINITY),
               to_string(configs[static_cast<size_t>(best - times.begin())]));
    return *best / times[0];
  }
};

/// All sweeps share one queue, so that no core idles while the last proposals of one are built.
void time_all(compiler::Bench& bench, std::vector<Sweep>& sweeps) {
  std::vector<std::pair<Sweep*, size_t>> queue;
  for (Sweep& sweep : sweeps) {
    sweep.times.assign(sweep.configs.size(), INFINITY);
    for (size_t rank = 0; rank < sweep.configs.size(); ++rank) queue.emplace_back(&sweep, rank);
  }
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(2 * static_cast<size_t>(bench.parallel_builds()));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t at = next++; at < queue.size(); at = next++) queue[at].first->time(bench, queue[at].second);
    });
  }
  for (std::jthread& thread : threads) thread.join();
}

int run(int argc, char** argv) {
  std::vector<std::string> manifests;
  std::string only;
  std::string id = "cuda:0";
  size_t count = 32;
  compiler::ColdInputs cold;
  CLI::App app("Times the cost model's proposals");
  app.add_option("manifests", manifests)->required()->check(CLI::ExistingFile);
  app.add_option("--only", only, "A part of the names to run");
  app.add_option("--device", id, "A device's id");
  app.add_option("--count", count, "Proposals for each workload")->check(CLI::PositiveNumber);
  app.add_option("--cold", cold, "Inputs that are timed outside the cache, as a model's weights are");
  CLI11_PARSE(app, argc, argv);

  worker::WorkerPool pool({.program = std::filesystem::canonical("/proc/self/exe"),
                           .folder = std::filesystem::temp_directory_path() / "kernmill-sweep"});
  const std::vector<DeviceInfo> devices = pool.probe().devices;
  const auto device = std::ranges::find(devices, id, &DeviceInfo::id);
  if (device == devices.end()) throw std::runtime_error("there is no device " + id);
  const auto bench = pool.bench(*device, worker::Urgency::foreground, {}, cold);

  std::vector<Sweep> sweeps;
  for (const std::string& path : manifests) {
    const Json manifest = Json::parse(std::ifstream(path));
    for (const Json& entry : manifest.at("workloads")) {
      const std::string name = entry.at("name");
      if (name.find(only) == std::string::npos) continue;
      const Workload workload = Workload::parse(entry.at("workload"));
      for (const std::vector<std::string>& outputs : compiler::output_groups(workload)) {
        Sweep& sweep = sweeps.emplace_back(name, workload.only(outputs));
        sweep.space = compiler::space_for(sweep.workload, *device, {});
        sweep.configs = thinned(sweep.space->proposals(), count);
      }
    }
  }
  time_all(*bench, sweeps);

  double log_sum = 0;
  for (const Sweep& sweep : sweeps) log_sum += std::log(sweep.report());
  fmt::print(stderr, "{}: the first proposal has {:.0f}% of the best speed (geometric mean of {})\n",
             device->name, 100 * std::exp(log_sum / static_cast<double>(sweeps.size())), sweeps.size());
  return 0;
}

}  // namespace
}  // namespace kernmill

int main(int argc, char** argv) try {
  return argc == 2 && std::string_view(argv[1]) == "worker" ? kernmill::worker::run_worker()
                                                            : kernmill::run(argc, argv);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
