#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/families/problem.hpp"
#include "compiler/space.hpp"

namespace kernmill::compiler {

struct Knob {
  std::string_view name;
  std::vector<int64_t> values;  ///< Ascending: a search steps to the next.
  bool is_argument = false;     ///< Turning it mostly changes the launch and not the code.
};

/// A value for each of a family's knobs.
class KnobValues {
 public:
  KnobValues(std::span<const Knob> knobs, std::vector<int64_t> values)
      : knobs_(knobs), values_(std::move(values)) {}

  /// Inline, so that comparing with a literal is no call: a ranking does little else.
  int64_t operator[](std::string_view name) const {
    for (size_t knob = 0; knob < knobs_.size(); ++knob) {
      const std::string_view known = knobs_[knob].name;
      if (known.size() == name.size() && std::memcmp(known.data(), name.data(), name.size()) == 0)
        return values_[knob];
    }
    fail_to_find(name);
  }
  const std::vector<int64_t>& list() const { return values_; }
  void set(size_t knob, int64_t value) { values_[knob] = value; }

 private:
  [[noreturn]] static void fail_to_find(std::string_view name);

  std::span<const Knob> knobs_;
  std::vector<int64_t> values_;
};

/// Calls `visit` with `values` at each setting of the knobs that `turns` picks. The others stay as they are.
template <class Turns, class Visit>
void for_each_setting(std::span<const Knob> knobs, KnobValues& values, const Turns& turns, const Visit& visit,
                      size_t first = 0) {
  if (first == knobs.size()) return visit();
  if (!turns(knobs[first])) return for_each_setting(knobs, values, turns, visit, first + 1);
  for (const int64_t value : knobs[first].values) {
    values.set(first, value);
    for_each_setting(knobs, values, turns, visit, first + 1);
  }
}

/// The predicted microseconds, or why the configuration makes no sense. The reason is a literal, since
/// thousands of configurations are weighed for each request.
using Estimate = std::variant<double, std::string_view>;

/// The time of two launches, or the first refusal.
Estimate operator+(const Estimate& a, const Estimate& b);

/// One way to solve a Problem, which must outlive it. Pure: no state, no device.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  virtual std::vector<Knob> knobs() const = 0;
  /// A quick look that spares the estimate of a plainly poor configuration. One that fails it may still be
  /// lowered, as when it comes from another batch size.
  virtual bool is_promising(const KnobValues& /*knobs*/) const { return true; }
  virtual Estimate estimate(const KnobValues& knobs) const = 0;
  /// About how long a configuration that has an estimate takes to compile, where configurations differ much
  /// in that.
  virtual double build_seconds(const KnobValues& /*knobs*/) const { return 0; }
  /// Whether such a configuration leaves the partial sums of the problem's ColumnSums.
  virtual bool sums_columns(const KnobValues& /*knobs*/) const { return false; }
  /// Adds the steps and scratch buffers of a configuration that has an estimate.
  virtual void emit(const KnobValues& knobs, Candidate& candidate) const = 0;
};

using Families = std::vector<std::unique_ptr<Family>>;

// Each of these adds the families of its kind that can solve the problem, if any.
void offer_maps(const Problem& problem, Families& families);
void offer_piecewise(const Problem& problem, Families& families);
void offer_transposes(const Problem& problem, Families& families);
void offer_reductions(const Problem& problem, Families& families);
void offer_rows(const Problem& problem, Families& families);
void offer_columns(const Problem& problem, Families& families);
void offer_multipass(const Problem& problem, Families& families);
void offer_scans(const Problem& problem, Families& families);
void offer_scatters(const Problem& problem, Families& families);
void offer_windows(const Problem& problem, Families& families);
void offer_window_gradients(const Problem& problem, Families& families);
void offer_narrow(const Problem& problem, Families& families);
void offer_narrow_gradients(const Problem& problem, Families& families);
void offer_contractions(const Problem& problem, Families& families);
/// A segmented GEMM is for these alone.
void offer_segmented_gemm(const Problem& problem, Families& families);
/// A region of attention is for these alone.
void offer_attention(const Problem& problem, Families& families);

/// The powers of two from `low` to `high`.
std::vector<int64_t> powers_of_two(int64_t low, int64_t high);
/// Block sizes worth trying. A device that allows none of the usual ones gets the largest that it does.
std::vector<int64_t> block_sizes(const CostModel& model, int64_t low, int64_t high);
/// How many blocks share one piece of work through their shared memory.
Knob cluster_knob(const CostModel& model);
/// The ways to cut a long sum among blocks.
Knob splits_knob();
/// The same for the K of a GEMM.
Knob split_k_knob();
/// One binary serves a sum that is not split, and another all that are.
inline Size splits_size(int64_t splits) { return splits == 1 ? Size(1) : Size::varying(splits); }

}  // namespace kernmill::compiler
