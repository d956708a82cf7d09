#include "compiler/families/builtin_space.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>

#include <fmt/format.h>

#include "compiler/families/contraction/column_sums.hpp"
#include "compiler/families/device_limits.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/thin/layer.hpp"
#include "compiler/graph/operations.hpp"
#include "compiler/region/fusion.hpp"
#include "core/plan_arguments.hpp"

namespace kernmill::compiler {
namespace {

constexpr std::string_view kFamilyKnob = "family";
constexpr std::string_view kAlignedBatchKnob = "aligned_batch";
constexpr size_t kMostProposals = 160;
/// Configurations with the same code tell the search little once a few have been timed.
constexpr int kMostProposalsOfOneCode = 2;
/// A model is least sure across families, so each further configuration of one counts as this much slower.
constexpr double kCrowdingPenalty = 0.03;

struct Solver {
  std::unique_ptr<Family> family;
  std::vector<Knob> knobs;
};

struct RankedConfig {
  const Solver* solver;
  KnobValues values;
  double time_us = 0;
};

/// Every configuration that differs from `values` only in the knobs that `turns` picks.
template <typename Turns>
void weigh(const Solver& solver, KnobValues& values, const Turns& turns, std::vector<RankedConfig>& ranking) {
  for_each_setting(solver.knobs, values, turns, [&] {
    if (!solver.family->is_promising(values)) return;
    const Estimate estimate = solver.family->estimate(values);
    if (const auto* time_us = std::get_if<double>(&estimate)) ranking.push_back({&solver, values, *time_us});
  });
}

void sort_by_time(std::vector<RankedConfig>& ranking) {
  std::ranges::stable_sort(ranking, {}, &RankedConfig::time_us);
}

std::vector<int64_t> code_of(const RankedConfig& ranked) {
  std::vector<int64_t> values = ranked.values.list();
  for (size_t knob = 0; knob < values.size(); ++knob) {
    if (ranked.solver->knobs[knob].is_argument) values[knob] = values[knob] > 1 ? 2 : 1;
  }
  return values;
}

/// A family's configurations, the fastest first, thinned out for variety.
std::vector<RankedConfig> shortlist(const Solver& solver) {
  std::vector<RankedConfig> ranking;
  KnobValues values(solver.knobs, std::vector<int64_t>(solver.knobs.size()));
  weigh(solver, values, [](const Knob&) { return true; }, ranking);
  sort_by_time(ranking);

  std::vector<RankedConfig> kept;
  std::map<std::vector<int64_t>, int> seen;
  for (RankedConfig& ranked : ranking) {
    if (kept.size() == kMostProposals) break;
    if (++seen[code_of(ranked)] > kMostProposalsOfOneCode) continue;
    ranked.time_us *= 1 + (kCrowdingPenalty * static_cast<double>(kept.size()));
    kept.push_back(std::move(ranked));
  }
  return kept;
}

/// A client waits for the first proposal, so a little of its speed is traded for a shorter compile.
void promote_quick_build(std::vector<RankedConfig>& ranking) {
  constexpr double kLossWorthASecond = 0.4;
  constexpr double kPromptSeconds = 0.3;
  const auto first = std::ranges::min_element(ranking, {}, [](const RankedConfig& ranked) {
    const Family& family = *ranked.solver->family;
    const double delay = std::max(0.0, family.build_seconds(ranked.values) - kPromptSeconds);
    return std::get<double>(family.estimate(ranked.values)) * (1 + (kLossWorthASecond * delay));
  });
  if (first != ranking.end()) std::rotate(ranking.begin(), first, first + 1);
}

/// The rows of a transposed `a` are its batch and also its fastest axis, so code for every batch can use
/// neither vectors nor TMA. Where there are many, that costs more than a compile for an odd
/// batch.
bool is_worth_aligning_batch(const Workload& workload) {
  constexpr int64_t kManyRows = 256;
  const int64_t rows = workload.batch().value_or(0);
  const auto has_fastest_batch = [&](const TensorDesc& input) {
    const std::optional<int> axis = workload.batch_axis(input.name);
    return axis && input.shape.size() > 1 && input.shape.back() > 1 && input.effective_strides()[*axis] == 1;
  };
  return rows >= kManyRows && rows % kAlignedSize == 0 && has_contraction(workload) &&
         std::ranges::any_of(workload.inputs(), has_fastest_batch);
}

Problem problem_of(const Workload& workload, Region region, const DeviceInfo& device,
                   const Constraints& constraints) {
  Problem problem{std::move(region), CostModel(device), constraints, workload.allows_tf32(),
                  graph::main_operator(workload)};
  problem.allows_float8_sums = problem.label.ends_with("_matmul") ||
                               std::ranges::all_of(workload.outputs(), [](const TensorDesc& output) {
                                 return size_of(output.dtype) <= 2;
                               });
  for (const auto* tensors : {&workload.inputs(), &workload.outputs()}) {
    for (const TensorDesc& tensor : *tensors) problem.names.insert(tensor.name);
  }
  return problem;
}

/// The families for a problem, under its assumptions about which sizes vary and what divides them.
class Solvers {
 public:
  /// Null if the workload is not one region under this variation.
  static std::unique_ptr<Solvers> of(const Workload& workload, Variation variation, const DeviceInfo& device,
                                     const Constraints& constraints) {
    std::shared_ptr<const Graph> graph = workload.graph_with(variation);
    std::vector<Fused> regions = fuse(*graph);
    if (regions.size() != 1) return nullptr;
    return std::make_unique<Solvers>(problem_of(workload, std::move(regions[0].region), device, constraints),
                                     regions[0].column_sums, std::move(graph), variation,
                                     !workload.ranges().empty());
  }

  Solvers(Problem problem, const std::optional<Region>& column_sums, std::shared_ptr<const Graph> graph,
          Variation variation, bool has_ranges)
      : problem_(std::move(problem)),
        graph_(std::move(graph)),
        variation_(variation),
        has_ranges_(has_ranges) {
    if (column_sums) problem_.column_sums = &column_sums_.emplace(problem_, *column_sums);
    Families families;
    for (const auto offer :
         {offer_maps, offer_piecewise, offer_transposes, offer_reductions, offer_rows, offer_columns,
          offer_multipass, offer_scans, offer_scatters, offer_windows, offer_window_gradients, offer_narrow,
          offer_narrow_gradients, offer_contractions, offer_layer_products}) {
      if (!problem_.region.attention && !problem_.region.segmented) offer(problem_, families);
    }
    offer_segmented_gemm(problem_, families);
    offer_attention(problem_, families);
    for (auto& family : families) {
      if (column_sums_) family = column_sums_->after(std::move(family));
      std::vector<Knob> knobs = family->knobs();
      solvers_.push_back({std::move(family), std::move(knobs)});
    }
  }
  Solvers(const Solvers&) = delete;
  Solvers& operator=(const Solvers&) = delete;

  const Region& region() const { return problem_.region; }
  const std::vector<Solver>& all() const { return solvers_; }

  Config config_of(const RankedConfig& ranked) const {
    Config config{{std::string(kFamilyKnob), std::string(ranked.solver->family->name())}};
    for (const Knob& knob : ranked.solver->knobs) config.emplace(knob.name, ranked.values[knob.name]);
    if (variation_ == Variation::all_sizes) config.emplace(kGenericKnob, int64_t{1});
    if (variation_ == Variation::aligned_batch) config.emplace(kAlignedBatchKnob, int64_t{1});
    return config;
  }

  std::variant<RankedConfig, Refusal> parse(const Config& config) const {
    const auto named = config.find(kFamilyKnob);
    const std::string name = named == config.end() ? "" : to_string(named->second);
    const auto solver =
        std::ranges::find(solvers_, name, [](const Solver& each) { return each.family->name(); });
    if (solver == solvers_.end())
      return Refusal{fmt::format("the family '{}' does not serve this workload", name)};

    std::vector<int64_t> values;
    for (const Knob& knob : solver->knobs) {
      const auto given = config.find(knob.name);
      // So a stored or pinned configuration outlives the adding of such a knob.
      if (given == config.end() && knob.is_argument) {
        values.push_back(knob.values.front());
        continue;
      }
      const auto* value = given == config.end() ? nullptr : std::get_if<int64_t>(&given->second);
      if (value == nullptr || !std::ranges::binary_search(knob.values, *value)) {
        return Refusal{fmt::format("{} must be one of {} here", knob.name, fmt::join(knob.values, ", "))};
      }
      values.push_back(*value);
    }
    return RankedConfig{&*solver, KnobValues(solver->knobs, std::move(values))};
  }

  Lowered lower(const RankedConfig& ranked) const {
    const Estimate estimate = ranked.solver->family->estimate(ranked.values);
    if (const auto* reason = std::get_if<std::string_view>(&estimate)) return Refusal{std::string(*reason)};

    Candidate candidate{.config = config_of(ranked), .estimate_us = std::get<double>(estimate)};
    if (!problem_.region.writes.empty()) ranked.solver->family->emit(ranked.values, candidate);
    list_buffers(candidate);
    if (auto refusal = check_limits(candidate, problem_.model.device(), problem_.constraints))
      return *refusal;
    // No plan could do without it, so a request that lacks it is refused before it gets here.
    if (has_ranges_) candidate.required.emplace(kRangesFeature);
    return candidate;
  }

 private:
  /// Puts the inputs that are read, and the outputs, before the family's scratch.
  void list_buffers(Candidate& candidate) const {
    std::set<std::string> used;
    for (const Step& step : candidate.steps) {
      if (step.launch.once) candidate.required.emplace(kPrepareFeature);
      if (step.launch.dependent) candidate.required.emplace(kDependentLaunchFeature);
      for (const Argument& argument : step.launch.args) {
        if (const std::string* name = buffer_name(argument)) used.insert(*name);
        if (std::holds_alternative<TensorMap>(argument)) candidate.required.emplace(kTensorMapFeature);
      }
    }
    const std::set<std::string> updated = graph_->updated_inputs();
    std::vector<Buffer> buffers;
    for (const Node& node : graph_->nodes()) {
      const auto* input = std::get_if<primitive::Input>(&node.op);
      if (input != nullptr && used.contains(input->tensor.name) && !updated.contains(input->tensor.name))
        buffers.push_back(Buffer::of(input->tensor, Role::input));
    }
    for (const Graph::Output& output : graph_->outputs())
      buffers.push_back(
          Buffer::of(output.tensor, updated.contains(output.tensor.name) ? Role::inout : Role::output));
    candidate.buffers.insert(candidate.buffers.begin(), buffers.begin(), buffers.end());
  }

  Problem problem_;
  std::optional<ColumnSums> column_sums_;
  std::shared_ptr<const Graph> graph_;
  Variation variation_;
  bool has_ranges_;
  std::vector<Solver> solvers_;
};

class BuiltinSpace final : public Space {
 public:
  BuiltinSpace(const Workload& workload, const DeviceInfo& device, const Constraints& constraints)
      : workload_(workload),
        device_(device),
        constraints_(constraints),
        specific_(Solvers::of(workload, Variation::batch, device, constraints)) {
    if (!specific_) throw std::logic_error("a space is for one group of outputs");
    if (is_worth_aligning_batch(workload))
      aligned_ = Solvers::of(workload, Variation::aligned_batch, device, constraints);
  }

  std::vector<Config> proposals() const override {
    const Solvers& solvers = aligned_ ? *aligned_ : *specific_;
    std::vector<RankedConfig> ranking;
    for (const Solver& solver : solvers.all())
      std::ranges::move(shortlist(solver), std::back_inserter(ranking));
    sort_by_time(ranking);
    promote_quick_build(ranking);

    std::vector<Config> configs;
    for (const RankedConfig& ranked : ranking) {
      if (configs.size() == kMostProposals) break;
      // Lowering is dear and seldom refuses, so only the one that a client waits for is tried here.
      if (configs.empty() && std::holds_alternative<Refusal>(solvers.lower(ranked))) continue;
      configs.push_back(solvers.config_of(ranked));
    }
    return configs;
  }

  std::vector<Config> neighbours(const Config& config) const override {
    return variants(config, [](const RankedConfig& centre, std::vector<RankedConfig>& ranking) {
      const Solver& solver = *centre.solver;
      for (size_t knob = 0; knob < solver.knobs.size(); ++knob) {
        const std::vector<int64_t>& choices = solver.knobs[knob].values;
        const auto here = std::ranges::find(choices, centre.values.list()[knob]) - choices.begin();
        for (const int direction : {-1, 1}) {
          KnobValues values = centre.values;
          for (auto there = here + direction; there >= 0 && there < std::ssize(choices); there += direction) {
            values.set(knob, choices[static_cast<size_t>(there)]);
            if (!solver.family->is_promising(values)) continue;
            weigh(solver, values, [](const Knob&) { return false; }, ranking);
            break;
          }
        }
      }
    });
  }

  std::vector<Config> adaptations(const Config& config) const override {
    std::vector<Config> configs = variants(config, [](const RankedConfig& centre,
                                                      std::vector<RankedConfig>& ranking) {
      KnobValues values = centre.values;
      weigh(*centre.solver, values, [](const Knob& knob) { return knob.is_argument; }, ranking);
      std::erase_if(ranking, [&](const RankedConfig& ranked) { return code_of(ranked) != code_of(centre); });
    });
    constexpr size_t kMostAdaptations = 3;
    if (configs.size() > kMostAdaptations) configs.resize(kMostAdaptations);
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
    return configs;
  }

  Lowered lower(const Config& config) const override {
    const Solvers& solvers = solvers_for(config);
    const auto ranked = solvers.parse(config);
    if (const auto* refusal = std::get_if<Refusal>(&ranked)) return *refusal;
    return solvers.lower(std::get<RankedConfig>(ranked));
  }

 private:
  const Solvers& solvers_for(const Config& config) const {
    const auto is_on = [&](std::string_view name) {
      const auto knob = config.find(name);
      return knob != config.end() && knob->second == KnobValue(int64_t{1});
    };
    // The geometry of a window is too woven into its kernels to be passed as arguments.
    if (is_on(kGenericKnob) && !specific_->region().sliding && workload_.op_name() != "graph") {
      std::call_once(generic_once_,
                     [&] { generic_ = Solvers::of(workload_, Variation::all_sizes, device_, constraints_); });
      if (generic_) return *generic_;
    }
    return aligned_ && is_on(kAlignedBatchKnob) ? *aligned_ : *specific_;
  }

  /// What `find` gathers around a configuration, the fastest first.
  template <typename Find>
  std::vector<Config> variants(const Config& config, const Find& find) const {
    const Solvers& solvers = solvers_for(config);
    std::vector<RankedConfig> ranking;
    if (const auto centre = solvers.parse(config); std::holds_alternative<RankedConfig>(centre)) {
      find(std::get<RankedConfig>(centre), ranking);
    }
    sort_by_time(ranking);
    std::vector<Config> configs;
    configs.reserve(ranking.size());
    for (const RankedConfig& ranked : ranking) configs.push_back(solvers.config_of(ranked));
    return configs;
  }

  Workload workload_;
  DeviceInfo device_;
  Constraints constraints_;
  std::unique_ptr<Solvers> specific_;
  std::unique_ptr<Solvers> aligned_;
  mutable std::once_flag generic_once_;
  mutable std::unique_ptr<Solvers> generic_;
};

}  // namespace

std::unique_ptr<Space> builtin_space(const Workload& workload, const DeviceInfo& device,
                                     const Constraints& constraints) {
  return std::make_unique<BuiltinSpace>(workload, device, constraints);
}

}  // namespace kernmill::compiler
