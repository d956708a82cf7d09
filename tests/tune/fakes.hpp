#pragma once

// A space and a bench whose every answer the test decides.

#include <condition_variable>
#include <functional>
#include <mutex>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "compiler/compiler.hpp"
#include "compiler/families/custom.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill::compiler {

inline int64_t knob(const Config& config, std::string_view name, int64_t fallback = 0) {
  const auto found = config.find(name);
  return found == config.end() ? fallback : std::get<int64_t>(found->second);
}

inline Config tile(int64_t value) { return {{"tile", value}}; }

inline Workload softmax(int64_t batch, int64_t length = 64) {
  return workload_of(fmt::format("'op': 'softmax', 'inputs': {{'x': [{}, {}]}}", batch, length));
}

inline Workload gradients(int64_t batch = 4) {
  return workload_of(
      fmt::format("'op': 'conv2d_grad', 'inputs': {{'x': [{}, 2, 8, 8], 'w': [2, 2, 3, 3]}}", batch));
}

inline int64_t tile_of(const TrialRequest& request) { return knob(request.candidate.plan.config, "tile"); }

struct SpaceRules {
  std::vector<int64_t> proposals{1, 2, 3};
  int64_t largest_tile = 3;
  std::function<double(int64_t tile)> estimate = [](int64_t value) { return 100.0 + value; };
  /// In bytes, for the workload's output.
  std::function<Shape(const std::string& output, int64_t tile)> scratch = [](const std::string&, int64_t) {
    return Shape{};
  };
  bool batch_is_constant = false;
};

/// Like a built-in space: the batch is an argument, and the last size is a constant unless generic, when its
/// alignment is. Each tile has a kernel of its own, and all share a second.
class FakeSpace final : public Space {
 public:
  FakeSpace(const Workload& workload, const SpaceRules& rules) : workload_(workload), rules_(rules) {}

  std::vector<Config> proposals() const override {
    std::vector<Config> configs(rules_.proposals.size());
    std::ranges::transform(rules_.proposals, configs.begin(), tile);
    return configs;
  }

  std::vector<Config> neighbours(const Config& config) const override {
    return {tile(knob(config, "tile") + 1), tile(knob(config, "tile") - 1)};
  }

  Lowered lower(const Config& config) const override {
    const int64_t value = knob(config, "tile");
    if (value < 1 || value > rules_.largest_tile) return Refusal{"no such tile"};
    const TensorDesc& output = workload_.outputs().front();
    Candidate candidate{.config = config, .estimate_us = rules_.estimate(value)};
    for (const TensorDesc& input : workload_.used_inputs()) candidate.buffers.push_back({input, Role::input});
    candidate.buffers.push_back({output, Role::output});
    if (output.bytes() == 0) return candidate;

    Launch launch{.grid = {workload_.batch().value_or(1), 1, 1}, .args = {BufferRef{output.name}}};
    for (const int64_t bytes : rules_.scratch(output.name, value)) {
      const std::string name = fmt::format("partial{}", launch.args.size());
      candidate.buffers.push_back({{name, DType::uint8, {bytes}}, Role::scratch});
      launch.args.emplace_back(BufferRef{name});
    }
    const int64_t length = output.shape.back();
    const std::string sizes = knob(config, kGenericKnob) == 1
                                  ? fmt::format("aligned to {}", std::gcd(length, 8))
                                  : std::to_string(length);
    const std::string text = fmt::format("{} tile={} {} {}", output.name, value, sizes,
                                         rules_.batch_is_constant ? launch.grid[0] : 0);
    candidate.steps = {{{.kernel = "main", .text = text}, launch},
                       {{.kernel = "finish", .text = "shared"}, launch}};
    return candidate;
  }

 private:
  const Workload& workload_;
  const SpaceRules& rules_;
};

/// A binary is its source's text.
class FakeBench final : public Bench {
 public:
  DeviceInfo info{.name = "Fake",
                  .limits = {.max_block_threads = 1024,
                             .max_block = {1024, 1024, 64},
                             .max_grid = {1 << 30, 65535, 65535},
                             .max_shared_bytes = 49152}};
  int width = 4;
  std::function<TrialStatus(const Source&, const std::stop_token&)> on_build =
      [](const Source&, const std::stop_token&) { return TrialStatus::ok; };
  std::function<TrialStatus(const TrialRequest&)> on_trial = [](const TrialRequest&) {
    return TrialStatus::ok;
  };
  std::function<double(const Config&)> time_us = [](const Config&) { return 10.0; };
  /// The same as `time_us` if empty.
  std::function<double(const Config&)> paired_time_us;
  std::function<std::string(const TrialRequest&)> oracle_error = [](const TrialRequest&) { return ""; };
  bool conclusive = true;
  bool spare_time = false;
  int trials = 0;
  int paired_benchmarks = 0;

  const DeviceInfo& device() const override { return info; }
  int parallel_builds() const override { return width; }
  bool takes_spare_time() const override { return spare_time; }

  Build build(const Source& source, std::stop_token stop) override {
    {
      const std::scoped_lock lock(mutex_);
      built_.push_back(source.text);
    }
    return {on_build(source, stop), "the log", std::make_shared<std::string>(source.text), source.kernel};
  }

  Verdict trial(const TrialRequest& request, std::stop_token /*stop*/) override {
    ++trials;
    const Plan& plan = request.candidate.plan;
    EXPECT_EQ(plan.workload, request.workload.text());
    for (const Launch& launch : plan.launches)
      EXPECT_TRUE(request.candidate.binaries.contains(launch.binary));
    const TrialStatus status = on_trial(request);
    return {status, time_us(plan.config), status == TrialStatus::ok ? "" : "the verdict",
            oracle_error(request), conclusive};
  }

  PairedTimes paired_benchmark(const Workload& /*workload*/, const Runnable& incumbent,
                               const Runnable& candidate, std::stop_token /*stop*/) override {
    ++paired_benchmarks;
    const auto& time = paired_time_us ? paired_time_us : time_us;
    const double old_us = time(incumbent.plan.config);
    const double new_us = time(candidate.plan.config);
    return {old_us, new_us, new_us < 0.98 * old_us};
  }

  /// The sources built since the last call.
  std::vector<std::string> take_built() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(built_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> built_;
};

/// Lets threads prove that they run at once: each waits until enough have come.
class Rendezvous {
 public:
  explicit Rendezvous(int count) : missing_(count) {}

  bool meet() {
    std::unique_lock lock(mutex_);
    --missing_;
    arrived_.notify_all();
    return arrived_.wait_for(lock, std::chrono::seconds(20), [this] { return missing_ <= 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  int missing_;
};

class CompilerTest : public testing::Test {
 protected:
  /// Long enough that a search ends because its space is spent.
  static constexpr std::chrono::seconds kAmple{600};

  Task task_for(const Workload& workload) {
    return {.workload = workload,
            .constraints = constraints,
            .bench = bench,
            .stop = stopper.get_token(),
            .on_trial = [this](const Trial& trial) { trials.push_back(trial); },
            .spaces = [this](const Workload& part, const DeviceInfo& device,
                             const Constraints& asked) -> std::unique_ptr<Space> {
              if (part.op_name() == "custom") return custom_space(part, device, asked);
              return std::make_unique<FakeSpace>(part, rules);
            }};
  }

  /// Forgets the builds and trials before it.
  FirstAnswer answer(const Workload& workload, const std::vector<Artifact>& neighbours = {}) {
    bench.take_built();
    trials.clear();
    return first_answer(task_for(workload), neighbours);
  }

  Tuned answer_and_tune(const Workload& workload, std::chrono::duration<double> budget = kAmple,
                        const std::vector<Config>& seeds = {}) {
    const Artifact first = answer(workload).artifact;
    trials.clear();
    return tune(task_for(workload), first, seeds, budget);
  }

  /// Each trial as "tile=1 ok".
  std::vector<std::string> log() const {
    std::vector<std::string> lines;
    lines.reserve(trials.size());
    for (const Trial& trial : trials)
      lines.push_back(fmt::format("{} {}", to_string(trial.config), to_string(trial.status)));
    return lines;
  }

  FakeBench bench;
  SpaceRules rules;
  Constraints constraints;
  std::stop_source stopper;
  std::vector<Trial> trials;
};

}  // namespace kernmill::compiler
