#include "compiler/tune/shortlist.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/tune/outcomes.hpp"

namespace kernmill::compiler {
namespace {

/// A loss that is worth a compile, and one that outweighs what a tune has measured at these very sizes.
constexpr double kLargeLoss = 1.5;
/// One that outweighs a tune at other sizes.
constexpr double kClearLoss = 1.1;
/// A measurement at a near shape says more than a small difference between two estimates.
constexpr double kUntunedPenalty = 2;
constexpr double kPenaltyPerRank = 0.05;

constexpr size_t kMaxReusable = 3;
constexpr size_t kProposalsInOrder = 8;
constexpr size_t kMaxProposals = 24;

std::optional<Candidate> lowered(const Space& space, const Config& config) {
  Lowered result = space.lower(config);
  if (auto* candidate = std::get_if<Candidate>(&result)) return std::move(*candidate);
  return std::nullopt;
}

std::optional<Candidate> take_first(std::deque<Candidate>& candidates) {
  if (candidates.empty()) return std::nullopt;
  Candidate first = std::move(candidates.front());
  candidates.pop_front();
  return first;
}

}  // namespace

Shortlist::Shortlist(const Part& part, const Neighbourhood& neighbourhood, const Builds& builds,
                     OnRefusal on_refusal)
    : part_(part),
      neighbourhood_(neighbourhood),
      builds_(builds),
      on_refusal_(std::move(on_refusal)),
      proposals_(*part.space) {
  list_reusable();
}

std::optional<Candidate> Shortlist::next() {
  if (auto candidate = take_first(reusable_)) return candidate;
  if (!std::exchange(transferred_, true)) {
    if (auto candidate = transfer()) return candidate;
  }
  if (auto candidate = next_proposal()) return candidate;
  return take_first(passed_over_);
}

void Shortlist::narrow(int64_t block_threads) {
  if (proposals_.narrow(block_threads)) proposed_ = 0;
}

std::multimap<double, Shortlist::Option> Shortlist::borrowed_options() const {
  std::multimap<double, Option> options;
  std::map<Config, bool> seen;
  double distance = 1;
  bool has_tuned_twin = false;
  for (const auto& neighbour : neighbourhood_.neighbours) {
    // Lowering takes time, and other layers' binaries seldom fit and never know better than this layer's.
    if (has_tuned_twin && !neighbour.same_but_for_batch) continue;
    for (const Config& config : part_.space->adaptations(part_.extract(neighbour.config))) {
      // A far neighbour's configuration counts again if a near one has it too.
      const auto [entry, is_new] = seen.try_emplace(config, neighbour.far);
      if (!is_new && (neighbour.far || !std::exchange(entry->second, false))) continue;
      std::optional<Candidate> candidate = lowered(*part_.space, config);
      if (!candidate || !builds_.all_borrowed(source_digests(*candidate))) continue;
      const double score = candidate->estimate_us * distance * (neighbour.tuned ? 1 : kUntunedPenalty);
      options.emplace(score, Option{*std::move(candidate), neighbour.far});
      has_tuned_twin |= neighbour.tuned && neighbour.same_but_for_batch && !neighbour.far;
    }
    distance += kPenaltyPerRank;
  }
  return options;
}

void Shortlist::list_reusable() {
  for (auto& [score, option] : borrowed_options()) {
    if (reusable_.size() == kMaxReusable) break;
    if (!option.far || option.candidate.estimate_us <= kLargeLoss * top_estimate_us()) {
      reusable_.push_back(std::move(option.candidate));
    } else if (passed_over_.empty()) {
      passed_over_.push_back(std::move(option.candidate));
    }
  }
}

std::optional<Candidate> Shortlist::transfer() {
  for (const auto& neighbour : neighbourhood_.neighbours) {
    if (!neighbour.tuned) break;
    std::optional<Candidate> best;
    for (const Config& config : part_.space->adaptations(part_.extract(neighbour.config))) {
      std::optional<Candidate> candidate = lower_to_compile(config);
      if (candidate && (!best || candidate->estimate_us < best->estimate_us)) best = std::move(candidate);
    }
    if (best)
      return best->estimate_us <= (neighbour.same ? kLargeLoss : kClearLoss) * top_estimate_us()
                 ? best
                 : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Candidate> Shortlist::next_proposal() {
  while (proposals_.remaining() > 0) {
    // What fails a few times tends to fail for a whole kind of configuration, so move on to other kinds.
    if (proposed_ >= kProposalsInOrder) {
      const size_t attempts_left = kMaxProposals - proposed_;
      proposals_.skip((proposals_.remaining() - 1) / attempts_left);
    }
    const Config config = proposals_.next().value();
    if (auto candidate = lower_to_compile(config)) {
      ++proposed_;
      return candidate;
    }
    on_refusal_(rejection(part_.prefixed(config), std::get<Refusal>(part_.space->lower(config))));
  }
  return std::nullopt;
}

std::optional<Candidate> Shortlist::lower_to_compile(const Config& config) const {
  if (neighbourhood_.sizes_creep) {
    Config generic = config;
    generic[std::string(kGenericKnob)] = int64_t{1};
    if (auto candidate = lowered(*part_.space, generic)) return candidate;
  }
  return lowered(*part_.space, config);
}

double Shortlist::top_estimate_us() {
  if (!top_estimate_us_) {
    const std::vector<Config>& all = proposals_.all();
    const std::optional<Candidate> top = all.empty() ? std::nullopt : lower_to_compile(all.front());
    top_estimate_us_ = top ? top->estimate_us : 0;
  }
  return *top_estimate_us_;
}

}  // namespace kernmill::compiler
