#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/custom_kernel.hpp"

namespace kernmill::compiler {

/// The combinations of a user's knobs, which may be far too many to list, and the constraints on them.
/// The work of each call is bounded, and its result is the same every time.
class KnobGrid {
 public:
  /// `kernel` must outlive it.
  explicit KnobGrid(const CustomKernel& kernel);

  /// Up to `count` configurations that meet the constraints: all of a small grid, in the user's order, or a
  /// sample from all over a large one.
  std::vector<Config> sample(size_t count) const;
  /// Those that meet the constraints and differ in one knob, or in a second where that must make up for it.
  std::vector<Config> neighbours(const Config& config) const;
  /// The first value of each knob.
  Config origin() const;

  /// Why `config` is not on the grid or breaks a constraint, if so.
  std::optional<std::string> objection(const Config& config) const;
  /// What expressions are evaluated over: the knobs and the params.
  Config values_of(const Config& config) const;

 private:
  /// For each knob, the index of its value.
  using Point = std::vector<size_t>;

  struct Knob {
    const std::string* name;
    const std::vector<KnobValue>* values;
  };

  std::optional<Point> point_of(const Config& config) const;
  Config config_of(const Point& point) const;
  /// The indices of the constraints that it breaks.
  std::vector<size_t> violations(const Point& point) const;
  std::vector<Point> steps(const Point& point, size_t knob) const;
  std::optional<Point> made_up_for(const Point& point, size_t moved, size_t& tested) const;
  std::vector<Point> sweep(size_t count) const;
  std::vector<Point> wander(size_t count) const;

  const CustomKernel& kernel_;
  std::vector<Knob> knobs_;
  std::vector<std::vector<size_t>> knobs_of_constraint_;
  double size_ = 1;
  /// How many points one call may test.
  size_t allowance_ = 0;
};

}  // namespace kernmill::compiler
