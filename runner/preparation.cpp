#include "runner/preparation.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "core/plan_arguments.hpp"
#include "runtime/launcher.hpp"

namespace kernmill::runner {
namespace {

using BuffersByName = std::map<std::string_view, const Buffer*>;

/// The launches that run once, in groups that are joined by what they write.
std::map<size_t, std::vector<const Launch*>> group(std::span<const Launch> launches,
                                                   const BuffersByName& buffers) {
  std::vector<size_t> parents(launches.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  std::map<const Buffer*, size_t> first_users;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (!launches[i].once) continue;
    for (const Argument& argument : launches[i].args) {
      const std::string* name = buffer_name(argument);
      const Buffer* buffer = name != nullptr ? buffers.at(*name) : nullptr;
      if (buffer == nullptr || buffer->role == Role::input) continue;
      while (!buffer->within.empty()) buffer = buffers.at(buffer->within);
      const size_t other = root(first_users.emplace(buffer, i).first->second);
      parents[root(i)] = other;
    }
  }
  std::map<size_t, std::vector<const Launch*>> groups;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (launches[i].once) groups[root(i)].push_back(&launches[i]);
  }
  return groups;
}

/// A group as a plan of its own, in which only weights keep their names.
struct Recipe {
  Recipe(const std::vector<const Launch*>& launches, const BuffersByName& buffers) {
    std::map<std::string, std::string> renamed;
    for (const Launch* original : launches) {
      for (Argument& argument : plan.launches.emplace_back(*original).args) {
        std::string* name = buffer_name(argument);
        if (name == nullptr) continue;
        const Buffer& buffer = *buffers.at(*name);
        const auto [known, is_new] = renamed.emplace(
            *name, buffer.role == Role::input ? "weight " + *name : std::to_string(renamed.size()));
        *name = known->second;
        if (!is_new || buffer.role == Role::input) continue;
        plan.buffers.emplace_back(buffer).tensor.name = *name;
        (buffer.role == Role::prepared ? results : scratch).push_back(&buffer);
      }
    }
  }

  Plan plan;
  std::vector<const Buffer*> results;
  std::vector<const Buffer*> scratch;
};

}  // namespace

std::vector<std::shared_ptr<const Prepared>> prepare_weights(ModelMemory& memory,
                                                             std::span<const Buffer> buffers,
                                                             std::span<const Launch> launches,
                                                             const Binaries& binaries,
                                                             runtime::Bindings& fixed) {
  if (std::ranges::none_of(launches, &Launch::once)) return {};
  BuffersByName named;
  for (const Buffer& buffer : buffers) named.emplace(buffer.tensor.name, &buffer);
  runtime::Device& device = memory.local().device();

  std::vector<std::shared_ptr<const Prepared>> all;
  std::map<std::string, std::shared_ptr<const Prepared>> made;
  std::vector<runtime::Step> steps;
  std::vector<const Buffer*> scratch;
  for (const auto& [root, members] : group(launches, named)) {
    const Recipe recipe(members, named);
    const std::string key = recipe.plan.id();
    std::shared_ptr<const Prepared> results = made.contains(key) ? made[key] : memory.prepared().find(key);
    if (!results) {
      Prepared fresh;
      for (const Buffer* result : recipe.results) fresh.push_back(device.allocate(result->tensor.bytes()));
      made[key] = results = std::make_shared<const Prepared>(std::move(fresh));
      for (const Launch* launch : members)
        steps.push_back({launch, memory.local().kernel(*launch, binaries)});
      scratch.insert(scratch.end(), recipe.scratch.begin(), recipe.scratch.end());
    }
    for (size_t i = 0; i < recipe.results.size(); ++i)
      fixed[recipe.results[i]->tensor.name] = results->at(i).get();
    all.push_back(std::move(results));
  }
  if (steps.empty()) return all;

  runtime::Queue queue = memory.loading_queue();
  runtime::Bindings bindings = fixed;
  Workspace workspace(device, /*is_captured=*/false);
  CallMemory blocks(workspace, std::pmr::get_default_resource());
  if (!scratch.empty()) {
    const ScratchLayout layout(buffers, device.info());
    for (const int64_t bytes : layout.blocks) blocks.take(bytes);
    for (const Buffer* buffer : scratch)
      bindings[buffer->tensor.name] = blocks.part(layout.places.at(buffer->tensor.name));
  }
  const auto launcher = runtime::pack(device.info().backend, steps);
  launcher->launch_bound(bindings, queue);
  device.finish_on(queue);
  for (const auto& [key, results] : made) memory.prepared().put(key, results);
  return all;
}

}  // namespace kernmill::runner
