#include "compiler/families/builtin_space.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "compiler/families/device_limits.hpp"
#include "compiler/families/family.hpp"

namespace kernmill::compiler {
namespace {

constexpr std::string_view kFamilyKnob = "family";
constexpr std::string_view kAlignedBatchKnob = "aligned_batch";
constexpr size_t kMostProposals = 160;
/// Settings with the same code tell the search little once a few have been timed.
constexpr int kMostProposalsOfOneCode = 2;
/// A model is least sure across families, so each further setting of one counts as this much slower.
constexpr double kCrowdingPenalty = 0.03;

struct Bidder {
  std::unique_ptr<Family> family;
  std::vector<Knob> knobs;
};

struct Bid {
  const Bidder* bidder;
  Setting setting;
  double time_us = 0;
};

/// Every setting that differs from `setting` only in the knobs from `first` on that `turns` picks.
template <typename Turns>
void weigh(const Bidder& bidder, Setting& setting, size_t first, const Turns& turns, std::vector<Bid>& bids) {
  if (first == bidder.knobs.size()) {
    if (!bidder.family->is_promising(setting)) return;
    const Estimate estimate = bidder.family->estimate(setting);
    if (const auto* time_us = std::get_if<double>(&estimate)) bids.push_back({&bidder, setting, *time_us});
    return;
  }
  if (!turns(bidder.knobs[first])) return weigh(bidder, setting, first + 1, turns, bids);
  for (const int64_t value : bidder.knobs[first].values) {
    setting.set(first, value);
    weigh(bidder, setting, first + 1, turns, bids);
  }
}

void sort_by_time(std::vector<Bid>& bids) { std::ranges::stable_sort(bids, {}, &Bid::time_us); }

std::vector<int64_t> code_of(const Bid& bid) {
  std::vector<int64_t> values = bid.setting.values();
  for (size_t knob = 0; knob < values.size(); ++knob) {
    if (bid.bidder->knobs[knob].is_argument) values[knob] = values[knob] > 1 ? 2 : 1;
  }
  return values;
}

/// A family's settings, the fastest first, thinned out for variety.
std::vector<Bid> shortlist(const Bidder& bidder) {
  std::vector<Bid> bids;
  Setting setting(bidder.knobs, std::vector<int64_t>(bidder.knobs.size()));
  weigh(bidder, setting, 0, [](const Knob&) { return true; }, bids);
  sort_by_time(bids);

  std::vector<Bid> kept;
  std::map<std::vector<int64_t>, int> seen;
  for (Bid& bid : bids) {
    if (kept.size() == kMostProposals) break;
    if (++seen[code_of(bid)] > kMostProposalsOfOneCode) continue;
    bid.time_us *= 1 + (kCrowdingPenalty * static_cast<double>(kept.size()));
    kept.push_back(std::move(bid));
  }
  return kept;
}

/// A client waits for the first proposal, so a little of its speed is traded for a shorter compile.
void promote_quick_build(std::vector<Bid>& bids) {
  constexpr double kLossWorthASecond = 0.4;
  constexpr double kPromptSeconds = 0.3;
  const auto first = std::ranges::min_element(bids, {}, [](const Bid& bid) {
    const Family& family = *bid.bidder->family;
    const double delay = std::max(0.0, family.build_seconds(bid.setting) - kPromptSeconds);
    return std::get<double>(family.estimate(bid.setting)) * (1 + (kLossWorthASecond * delay));
  });
  if (first != bids.end()) std::rotate(bids.begin(), first, first + 1);
}

/// The rows of a transposed `a` are its batch and also its fastest axis, so code for every batch can use
/// neither vectors nor the copy engine. Where there are many, that costs more than a compile for an odd
/// batch.
bool is_worth_aligning_batch(const Workload& workload) {
  constexpr int64_t kManyRows = 256;
  const auto* product = std::get_if<Matmul>(&workload.op());
  if (product == nullptr || !product->transpose_a || workload.outputs().front().shape.size() != 2)
    return false;
  const int64_t rows = workload.batch().value_or(0);
  return rows >= kManyRows && rows % Problem::kAligned == 0;
}

/// The families for a problem, under its assumptions about which sizes vary and what divides them.
class Catalogue {
 public:
  explicit Catalogue(Problem problem) : problem_(std::move(problem)) {
    Families families;
    offer_maps(problem_, families);
    // A map is all that an empty tensor needs, and other kernels would read it.
    if (!problem_.is_empty()) {
      for (const auto offer : {offer_reductions, offer_normalizations, offer_windows, offer_window_gradients,
                               offer_narrow, offer_narrow_gradients, offer_contractions}) {
        offer(problem_, families);
      }
    }
    for (auto& family : families) {
      std::vector<Knob> knobs = family->knobs();
      bidders_.push_back({std::move(family), std::move(knobs)});
    }
  }
  Catalogue(const Catalogue&) = delete;
  Catalogue& operator=(const Catalogue&) = delete;

  const std::vector<Bidder>& bidders() const { return bidders_; }

  Config config_of(const Bid& bid) const {
    Config config{{std::string(kFamilyKnob), std::string(bid.bidder->family->name())}};
    for (const Knob& knob : bid.bidder->knobs) config.emplace(knob.name, bid.setting[knob.name]);
    if (problem_.variation == Variation::all_sizes) config.emplace(kGenericKnob, int64_t{1});
    if (problem_.variation == Variation::aligned_batch) config.emplace(kAlignedBatchKnob, int64_t{1});
    return config;
  }

  std::variant<Bid, Refusal> bid_of(const Config& config) const {
    const auto named = config.find(kFamilyKnob);
    const std::string name = named == config.end() ? "" : to_string(named->second);
    const auto bidder =
        std::ranges::find(bidders_, name, [](const Bidder& each) { return each.family->name(); });
    if (bidder == bidders_.end())
      return Refusal{fmt::format("the family '{}' does not serve this workload", name)};

    std::vector<int64_t> values;
    for (const Knob& knob : bidder->knobs) {
      const auto given = config.find(knob.name);
      const auto* value = given == config.end() ? nullptr : std::get_if<int64_t>(&given->second);
      if (value == nullptr || !std::ranges::binary_search(knob.values, *value)) {
        return Refusal{fmt::format("{} must be one of {} here", knob.name, fmt::join(knob.values, ", "))};
      }
      values.push_back(*value);
    }
    return Bid{&*bidder, Setting(bidder->knobs, std::move(values))};
  }

  Lowered lower(const Bid& bid) const {
    const Estimate estimate = bid.bidder->family->estimate(bid.setting);
    if (const auto* reason = std::get_if<std::string_view>(&estimate)) return Refusal{std::string(*reason)};

    Candidate candidate{.config = config_of(bid), .estimate_us = std::get<double>(estimate)};
    if (problem_.output().bytes() > 0) bid.bidder->family->emit(bid.setting, candidate);
    list_buffers(candidate);
    if (auto refusal = check_limits(candidate, problem_.machine.device(), problem_.constraints))
      return *refusal;
    return candidate;
  }

 private:
  /// Puts the inputs that are read, and the output, before the family's scratch.
  void list_buffers(Candidate& candidate) const {
    std::set<std::string> used;
    for (const Step& step : candidate.steps) {
      for (const Argument& argument : step.launch.args) {
        if (const auto* buffer = std::get_if<BufferRef>(&argument)) used.insert(buffer->name);
        if (const auto* map = std::get_if<TensorMap>(&argument)) {
          used.insert(map->buffer);
          candidate.required.emplace(kTensorMapFeature);
        }
      }
    }
    std::vector<Buffer> buffers;
    for (const Tensor& input : problem_.workload.inputs()) {
      if (used.contains(input.name)) buffers.push_back({input, Role::input});
    }
    buffers.push_back({problem_.output(), Role::output});
    candidate.buffers.insert(candidate.buffers.begin(), buffers.begin(), buffers.end());
  }

  Problem problem_;
  std::vector<Bidder> bidders_;
};

class BuiltinSpace final : public Space {
 public:
  BuiltinSpace(const Workload& workload, const DeviceInfo& device, const Constraints& constraints)
      : specific_({workload, Machine(device), constraints, Variation::batch}) {
    // The geometry of a window is too woven into its kernels to be passed as arguments.
    if (!std::holds_alternative<Convolution>(workload.op()) && !std::holds_alternative<Pool>(workload.op())) {
      generic_.emplace(Problem{workload, Machine(device), constraints, Variation::all_sizes});
    }
    if (is_worth_aligning_batch(workload))
      aligned_.emplace(Problem{workload, Machine(device), constraints, Variation::aligned_batch});
  }

  std::vector<Config> proposals() const override {
    const Catalogue& catalogue = aligned_ ? *aligned_ : specific_;
    std::vector<Bid> bids;
    for (const Bidder& bidder : catalogue.bidders())
      std::ranges::move(shortlist(bidder), std::back_inserter(bids));
    sort_by_time(bids);
    promote_quick_build(bids);

    std::vector<Config> configs;
    for (const Bid& bid : bids) {
      if (configs.size() == kMostProposals) break;
      // Lowering is dear and seldom refuses, so only the one that a client waits for is tried here.
      if (configs.empty() && std::holds_alternative<Refusal>(catalogue.lower(bid))) continue;
      configs.push_back(catalogue.config_of(bid));
    }
    return configs;
  }

  std::vector<Config> neighbours(const Config& config) const override {
    return variants(config, [](const Bid& centre, std::vector<Bid>& bids) {
      const Bidder& bidder = *centre.bidder;
      for (size_t knob = 0; knob < bidder.knobs.size(); ++knob) {
        const std::vector<int64_t>& values = bidder.knobs[knob].values;
        const auto here = std::ranges::find(values, centre.setting.values()[knob]) - values.begin();
        for (const auto there : {here - 1, here + 1}) {
          if (there < 0 || there >= std::ssize(values)) continue;
          Setting setting = centre.setting;
          setting.set(knob, values[static_cast<size_t>(there)]);
          weigh(bidder, setting, 0, [](const Knob&) { return false; }, bids);
        }
      }
    });
  }

  std::vector<Config> adaptations(const Config& config) const override {
    std::vector<Config> configs = variants(config, [](const Bid& centre, std::vector<Bid>& bids) {
      Setting setting = centre.setting;
      weigh(*centre.bidder, setting, 0, [](const Knob& knob) { return knob.is_argument; }, bids);
      std::erase_if(bids, [&](const Bid& bid) { return code_of(bid) != code_of(centre); });
    });
    constexpr size_t kMostAdaptations = 3;
    if (configs.size() > kMostAdaptations) configs.resize(kMostAdaptations);
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
    return configs;
  }

  Lowered lower(const Config& config) const override {
    const Catalogue& catalogue = catalogue_for(config);
    const auto bid = catalogue.bid_of(config);
    if (const auto* refusal = std::get_if<Refusal>(&bid)) return *refusal;
    return catalogue.lower(std::get<Bid>(bid));
  }

 private:
  const Catalogue& catalogue_for(const Config& config) const {
    const auto is_on = [&](std::string_view name) {
      const auto knob = config.find(name);
      return knob != config.end() && knob->second == KnobValue(int64_t{1});
    };
    if (generic_ && is_on(kGenericKnob)) return *generic_;
    return aligned_ && is_on(kAlignedBatchKnob) ? *aligned_ : specific_;
  }

  /// What `find` gathers around a configuration, the fastest first.
  template <typename Find>
  std::vector<Config> variants(const Config& config, const Find& find) const {
    const Catalogue& catalogue = catalogue_for(config);
    std::vector<Bid> bids;
    if (const auto centre = catalogue.bid_of(config); std::holds_alternative<Bid>(centre)) {
      find(std::get<Bid>(centre), bids);
    }
    sort_by_time(bids);
    std::vector<Config> configs;
    configs.reserve(bids.size());
    for (const Bid& bid : bids) configs.push_back(catalogue.config_of(bid));
    return configs;
  }

  Catalogue specific_;
  std::optional<Catalogue> generic_;
  std::optional<Catalogue> aligned_;
};

}  // namespace

std::unique_ptr<Space> builtin_space(const Workload& workload, const DeviceInfo& device,
                                     const Constraints& constraints) {
  return std::make_unique<BuiltinSpace>(workload, device, constraints);
}

}  // namespace kernmill::compiler
