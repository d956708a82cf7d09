#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "compiler/tune/builds.hpp"
#include "compiler/tune/neighbourhood.hpp"
#include "compiler/tune/parts.hpp"
#include "compiler/tune/proposals.hpp"

namespace kernmill::compiler {

/// The candidates for a part's first answer, in the order to try them:
///  1. those that need only the neighbours' binaries, unless the neighbour is far and the loss large;
///  2. the nearest tuned neighbour's configuration, unless it looks much worse than the top proposal;
///  3. the proposals, and after the first few a sample of them that ends with the last;
///  4. what the first step passed over, for a machine that cannot compile.
/// A client is waiting, so each is worked out only when those before it have failed.
class Shortlist {
 public:
  using OnRefusal = std::function<void(const Trial&)>;

  /// The first three arguments must outlive it. `on_refusal` hears of proposals that do not lower.
  Shortlist(const Part& part, const Neighbourhood& neighbourhood, const Builds& builds, OnRefusal on_refusal);

  std::optional<Candidate> next();
  /// See Proposals::narrow().
  void narrow(int64_t block_threads);

 private:
  struct Option {
    Candidate candidate;
    bool far = false;
  };

  /// The candidates that need only borrowed binaries, by score. Equal ones, as with no cost model, keep their
  /// order.
  std::multimap<double, Option> borrowed_options() const;
  void list_reusable();
  std::optional<Candidate> transfer();
  std::optional<Candidate> next_proposal();
  std::optional<Candidate> lower_to_compile(const Config& config) const;
  double top_estimate_us();

  const Part& part_;
  const Neighbourhood& neighbourhood_;
  const Builds& builds_;
  OnRefusal on_refusal_;

  std::deque<Candidate> reusable_;
  std::deque<Candidate> passed_over_;
  bool transferred_ = false;
  Proposals proposals_;
  std::optional<double> top_estimate_us_;
  size_t proposed_ = 0;
};

}  // namespace kernmill::compiler
