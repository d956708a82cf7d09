#include "compiler/worker/inventory.hpp"

#include <array>
#include <list>

#include <fmt/core.h>

#include "compiler/worker/await.hpp"

namespace kernmill::worker {
namespace {

Inventory inventory_from(WorkerProcess& process, Backend backend) {
  std::string cause;
  try {
    auto outcome = await<Inventory>(process, kDriverStartTimeout, {});
    if (auto* inventory = std::get_if<Inventory>(&outcome)) return std::move(*inventory);
    cause = std::get<WorkerProcess::Loss>(outcome).message;
  } catch (const Error& error) {
    cause = error.what();
  }
  return {.notes = {fmt::format("{}: listing the devices failed: {}", to_string(backend), cause)}};
}

}  // namespace

Inventory take_inventory(const std::filesystem::path& program, const std::filesystem::path& folder) {
  // Each back end has a process of its own, and they start together.
  constexpr std::array kBackends{Backend::cuda, Backend::opencl};
  std::list<WorkerProcess> processes;
  for (const Backend backend : kBackends)
    processes.emplace_back(program, folder).post(protocol::Probe{backend});
  Inventory all;
  for (const Backend backend : kBackends) {
    const Inventory found = inventory_from(processes.front(), backend);
    processes.pop_front();
    all.devices.insert(all.devices.end(), found.devices.begin(), found.devices.end());
    all.notes.insert(all.notes.end(), found.notes.begin(), found.notes.end());
  }
  return all;
}

}  // namespace kernmill::worker
