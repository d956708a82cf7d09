#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <random>

#include <fmt/format.h>

#include "clients/cli/files.hpp"
#include "clients/cli/npy.hpp"
#include "clients/cli/report.hpp"
#include "clients/cli/selection.hpp"
#include "clients/cpp/client.hpp"
#include "core/error.hpp"
#include "core/graph.hpp"
#include "core/workload.hpp"

namespace kernmill::cli {
namespace {

constexpr double kTimingBudgetUs = 200'000;
/// A random input repeats after this many elements, so that one of any size is quick to fill. It is a prime,
/// which keeps the period out of step with the rows.
constexpr int64_t kRandomPeriod = 1'048'573;

using Paths = std::map<std::string, std::string>;
using Bounds = std::array<double, 2>;

/// Matches each "NAME=PATH" or bare "PATH" to one of the tensors.
Paths assign_paths(const std::vector<std::string>& words, const std::vector<TensorDesc>& tensors,
                   std::string_view kind) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorDesc& tensor : tensors) names.push_back(tensor.name);
  Paths paths;
  for (const std::string& word : words) {
    // A graph's names may themselves hold either character.
    size_t equals = word.find_first_of("=/");
    size_t longest = 0;
    for (const std::string& name : names) {
      if (name.size() > longest && word.starts_with(name + '=')) equals = longest = name.size();
    }
    const bool is_named = equals != std::string::npos && word[equals] == '=';
    const std::string name = is_named ? word.substr(0, equals) : names.size() == 1 ? names.front() : "";
    if (std::ranges::count(names, name) == 0) {
      throw UsageError(fmt::format("--{} {}: write NAME=PATH, where NAME is one of this workload's {}s: {}",
                                   kind, word, kind, fmt::join(names, ", ")));
    }
    if (!paths.emplace(name, is_named ? word.substr(equals + 1) : word).second) {
      throw UsageError(fmt::format("--{} names `{}` twice", kind, name));
    }
  }
  return paths;
}

/// A user's kernel may index with an input, so its declared range matters.
Bounds range_of(const Workload& workload, const TensorDesc& tensor) {
  if (const auto* custom = workload.custom()) {
    for (const CustomKernel::Argument& argument : custom->args) {
      const auto* buffer = std::get_if<CustomKernel::BufferArgument>(&argument);
      if (buffer != nullptr && buffer->name == tensor.name && buffer->range) return *buffer->range;
    }
  }
  return {is_float(tensor.dtype) ? -1.0 : 0.0, 1.0};
}

void fill_randomly(runtime::Device& device, runtime::MemoryHandle memory, const TensorDesc& tensor,
                   Bounds range, std::mt19937_64& random) {
  const bool whole = !is_float(tensor.dtype);
  if (whole) range = {std::ceil(range[0]), std::floor(range[1]) + 1};
  std::uniform_real_distribution<double> values(range[0], range[1]);
  const int64_t size = size_of(tensor.dtype);
  std::vector<std::byte> period(std::min(tensor.bytes(), kRandomPeriod * size));
  for (size_t offset = 0; offset < period.size(); offset += size) {
    const double value = values(random);
    store_element(tensor.dtype, whole ? std::floor(value) : value, &period[offset]);
  }
  for (int64_t offset = 0; offset < tensor.bytes(); offset += std::ssize(period)) {
    device.write(memory, offset,
                 std::span(period).first(std::min(std::ssize(period), tensor.bytes() - offset)));
  }
}

/// An input's file. It is read once, since it may be a pipe.
struct InputFile {
  std::string path;
  std::string bytes;

  /// Names the file and the input in whatever `use` throws.
  template <class Use>
  auto as(const std::string& input, const Use& use) const {
    try {
      return use(bytes);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("cannot use {} as `{}`: {}", name_of(path), input, error.what()));
    }
  }
};

using InputFiles = std::map<std::string, InputFile>;

/// The sizes that are by themselves an axis of an input with a file.
Config sizes_in(const InputFiles& files, const Workload& workload) {
  Config sizes;
  for (const Node& node : workload.graph().nodes()) {
    const auto* input = std::get_if<primitive::Input>(&node.op);
    if (input == nullptr || !files.contains(input->tensor.name)) continue;
    const TensorView& tensor = input->tensor;
    const Shape shape = files.at(tensor.name).as(tensor.name, [&](std::string_view bytes) {
      return shape_of_npy(bytes, tensor.dtype);
    });
    for (size_t axis = 0; axis < std::min(shape.size(), tensor.shape.size()); ++axis) {
      const IntegerExpression size = tensor.shape[axis].formula();
      if (size.op == IntegerExpression::Op::name) sizes.emplace(size.name, shape[axis]);
    }
  }
  return sizes;
}

/// Each from its "NAME=N", or else from the files, or else its largest.
Config choose_sizes(const std::vector<std::string>& words, const InputFiles& files,
                    const Workload& workload) {
  const Ranges& ranges = workload.ranges();
  Config sizes;
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    const char* end = word.data() + word.size();
    int64_t value = 0;
    const auto [last, error] =
        std::from_chars(word.data() + std::min(name.size() + 1, word.size()), end, value);
    if (error != std::errc() || last != end || !ranges.contains(name)) {
      throw UsageError(fmt::format("--size {}: write NAME=N, within this workload's ranges: {}", word,
                                   ranges.empty() ? "it has none" : to_string(ranges)));
    }
    sizes[name] = value;
  }
  if (!ranges.empty()) sizes.merge(sizes_in(files, workload));
  sizes.merge(largest_sizes(ranges));
  try {
    check_within(ranges, sizes);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return sizes;
}

void save(runtime::Device& device, runtime::MemoryHandle memory, const TensorDesc& tensor,
          const std::string& path) {
  std::string elements(tensor.bytes(), '\0');
  device.read(memory, 0, std::as_writable_bytes(std::span(elements)));
  write_bytes(path, encode_npy(elements, tensor));
}

struct Outcome {
  double time_us = 0;
  Config sizes;
  Effort effort;
  Paths outputs;
};

Outcome launch(const Context& context, runtime::Device& device, const Json& document,
               const RunOptions& options) {
  const Workload asked = Workload::parse(document.at("workload"));
  InputFiles inputs;
  for (const auto& [name, path] : assign_paths(options.inputs, asked.inputs(), "input"))
    inputs[name] = {path, read_bytes(path)};
  const Config sizes = choose_sizes(options.sizes, inputs, asked);
  const Workload workload = asked.at(sizes);
  const Paths outputs = assign_paths(options.outputs, workload.outputs(), "output");
  const runtime::LoadedPlan plan = client::load(context.daemon, device, document).at(sizes);
  const runtime::PlanMemory memory(device, plan.plan());

  std::mt19937_64 random(options.seed);
  for (const Buffer& buffer : plan.plan().buffers) {
    if (buffer.role != Role::input && buffer.role != Role::inout) continue;
    const TensorDesc& tensor = buffer.tensor;
    runtime::MemoryHandle handle = memory.bindings.at(tensor.name);
    if (inputs.contains(tensor.name)) {
      const std::string bytes = inputs.at(tensor.name).as(tensor.name, [&](std::string_view file) {
        return decode_npy(file, tensor);
      });
      device.write(handle, 0, std::as_bytes(std::span(bytes)));
    } else {
      if (!inputs.empty())
        print_error(fmt::format("kernmill: `{}` has no file, and is random\n", tensor.name));
      fill_randomly(device, handle, tensor, range_of(workload, tensor), random);
    }
  }
  // The results are saved before the timing, whose runs would change an in-place buffer again.
  runtime::run_plan(device, plan, memory.bindings);
  for (const TensorDesc& tensor : workload.outputs()) {
    if (outputs.contains(tensor.name))
      save(device, memory.bindings.at(tensor.name), tensor, outputs.at(tensor.name));
  }
  return {runtime::time_plan(device, plan, memory.bindings, kTimingBudgetUs), sizes, effort_of(workload),
          outputs};
}

void print_outcome(const Context& context, const FileRequest& request, Json answer, const Outcome& outcome) {
  if (context.json) {
    const auto rate = [&](double amount) {
      return amount > 0 && outcome.time_us > 0 ? Json(amount / outcome.time_us / 1e3) : Json();
    };
    if (!outcome.sizes.empty()) answer["sizes"] = config_to_json(outcome.sizes);
    answer["time_us"] = outcome.time_us;
    answer["gflop_per_s"] = rate(outcome.effort.flops);
    answer["gb_per_s"] = rate(outcome.effort.bytes);
    print_named_json(request, answer);
    return;
  }
  std::vector<Row> facts = answer_facts(answer);
  if (!outcome.sizes.empty()) facts.push_back({"ran with", to_string(outcome.sizes)});
  facts.push_back({"ran in", describe_speed(outcome.effort, outcome.time_us)});
  for (const auto& [name, path] : outcome.outputs)
    facts.push_back({"wrote", fmt::format("{} to {}", name, path)});
  print_named(request, plan_title(answer.at("plan")), facts);
}

}  // namespace

Status run(const Context& context, const Selection& selection, const RunOptions& options) {
  const std::vector<FileRequest> requests = select_requests(selection);
  if (requests.size() > 1 && !(options.inputs.empty() && options.outputs.empty())) {
    throw UsageError(
        fmt::format("--input and --output are for one workload, and {} holds {}; choose one with --only",
                    name_of(selection.file), requests.size()));
  }
  std::map<std::string, std::unique_ptr<runtime::Device>> devices;
  return for_each_request(context, selection, requests, [&](const FileRequest& request) {
    const Json answer = ask_for_plan(context, request.body);
    const Json& plan = answer.at("plan");
    auto& device = devices[text_of(plan.at("device"), "fingerprint")];
    if (!device) device = runtime::open_device_for(plan);
    print_outcome(context, request, answer, launch(context, *device, plan, options));
  });
}

}  // namespace kernmill::cli
