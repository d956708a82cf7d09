#include "compiler/families/custom_knobs.hpp"

#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>
#include <random>
#include <set>

#include <fmt/core.h>

#include "core/error.hpp"

namespace kernmill::compiler {
namespace {

/// In units of one knob or one character of a constraint: a few tens of milliseconds.
constexpr size_t kWorkPerCall = 2'000'000;
constexpr size_t kMaxAllowance = 50'000;
/// Moves in search of a point that meets the constraints, before a fresh start.
constexpr size_t kMovesPerStart = 200;
/// The values of a short list may be unordered, so each is a neighbour of every other.
constexpr size_t kShortList = 4;

bool holds(const IntegerExpression& constraint, const Config& values) {
  try {
    return constraint.evaluate(values) != 0;
  } catch (const Error&) {
    return false;  // It divides by zero or overflows.
  }
}

}  // namespace

KnobGrid::KnobGrid(const CustomKernel& kernel) : kernel_(kernel) {
  size_t work_per_point = 1 + kernel.params.size() + kernel.knobs.size();
  for (const IntegerExpression& constraint : kernel.constraints) work_per_point += constraint.text().size();
  allowance_ = std::clamp<size_t>(kWorkPerCall / work_per_point, 1, kMaxAllowance);
  for (const auto& [name, values] : kernel.knobs) {
    knobs_.push_back({&name, &values});
    size_ *= static_cast<double>(values.size());
  }
  for (const IntegerExpression& constraint : kernel.constraints) {
    const std::set<std::string> names = constraint.names();
    std::vector<size_t>& used = knobs_of_constraint_.emplace_back();
    for (size_t knob = 0; knob < knobs_.size(); ++knob) {
      if (names.contains(*knobs_[knob].name)) used.push_back(knob);
    }
  }
}

Config KnobGrid::origin() const { return config_of(Point(knobs_.size())); }

Config KnobGrid::values_of(const Config& config) const {
  Config values = config;
  values.insert(kernel_.params.begin(), kernel_.params.end());
  return values;
}

Config KnobGrid::config_of(const Point& point) const {
  Config config;
  for (size_t i = 0; i < knobs_.size(); ++i) config.emplace(*knobs_[i].name, (*knobs_[i].values)[point[i]]);
  return config;
}

std::optional<KnobGrid::Point> KnobGrid::point_of(const Config& config) const {
  if (config.size() != knobs_.size()) return std::nullopt;
  Point point;
  for (const auto& [name, values] : knobs_) {
    const auto setting = config.find(*name);
    const auto found = setting == config.end() ? values->end() : std::ranges::find(*values, setting->second);
    if (found == values->end()) return std::nullopt;
    point.push_back(found - values->begin());
  }
  return point;
}

std::vector<size_t> KnobGrid::violations(const Point& point) const {
  if (kernel_.constraints.empty()) return {};
  const Config values = values_of(config_of(point));
  std::vector<size_t> broken;
  for (size_t i = 0; i < kernel_.constraints.size(); ++i) {
    if (!holds(kernel_.constraints[i], values)) broken.push_back(i);
  }
  return broken;
}

std::optional<std::string> KnobGrid::objection(const Config& config) const {
  if (!point_of(config)) return "these are not the kernel's knobs and their values";
  const Config values = values_of(config);
  for (const IntegerExpression& constraint : kernel_.constraints) {
    if (!holds(constraint, values)) {
      return fmt::format(
          "the constraint \"{}\" does not hold with {}; loosen it, or give the knobs other values",
          constraint.text(), to_string(values));
    }
  }
  return std::nullopt;
}

std::vector<Config> KnobGrid::sample(size_t count) const {
  std::vector<Config> configs;
  for (const Point& point : size_ <= static_cast<double>(allowance_) ? sweep(count) : wander(count)) {
    configs.push_back(config_of(point));
  }
  return configs;
}

std::vector<KnobGrid::Point> KnobGrid::sweep(size_t count) const {
  const auto size = static_cast<size_t>(size_);
  // A stride with no factor in common with the size meets each point once, and the golden one spreads them.
  size_t stride = size <= count ? 1 : static_cast<size_t>(size_ * (std::numbers::phi - 1));
  while (std::gcd(stride, size) != 1) ++stride;
  std::vector<Point> points;
  for (size_t visited = 0; visited < size && points.size() < count; ++visited) {
    size_t index = visited * stride % size;
    Point point;
    for (const Knob& knob : knobs_) {
      point.push_back(index % knob.values->size());
      index /= knob.values->size();
    }
    if (violations(point).empty()) points.push_back(std::move(point));
  }
  return points;
}

std::vector<KnobGrid::Point> KnobGrid::wander(size_t count) const {
  // Blind draws rarely meet many constraints at once, so each draw is repaired one knob at a time.
  std::mt19937_64 random(knobs_.size());
  const auto draw = [&](size_t knob) { return random() % knobs_[knob].values->size(); };
  std::vector<Point> points;
  std::set<Point> seen;
  Point point(knobs_.size());
  for (size_t tested = 0; tested < allowance_ && points.size() < count; ++tested) {
    std::vector<size_t> broken = violations(point);
    for (size_t move = 0; !broken.empty() && move < kMovesPerStart; ++move, ++tested) {
      const std::vector<size_t>& suspects = knobs_of_constraint_[broken[random() % broken.size()]];
      if (suspects.empty()) return {};  // The params alone break it.
      const size_t knob = suspects[random() % suspects.size()];
      Point moved = point;
      moved[knob] = draw(knob);
      if (std::vector<size_t> now = violations(moved); now.size() <= broken.size()) {
        point = std::move(moved);
        broken = std::move(now);
      }
    }
    if (broken.empty() && seen.insert(point).second) points.push_back(point);
    for (size_t knob = 0; knob < knobs_.size(); ++knob) point[knob] = draw(knob);
  }
  return points;
}

std::vector<KnobGrid::Point> KnobGrid::steps(const Point& point, size_t knob) const {
  const size_t count = knobs_[knob].values->size();
  std::vector<Point> points;
  const auto add = [&](size_t index) { points.emplace_back(point)[knob] = index; };
  // Doubling strides cross a long list in a few moves.
  for (size_t stride = 1; stride < count; stride += count <= kShortList ? 1 : stride) {
    if (point[knob] + stride < count) add(point[knob] + stride);
    if (point[knob] >= stride) add(point[knob] - stride);
  }
  return points;
}

std::optional<KnobGrid::Point> KnobGrid::made_up_for(const Point& point, size_t moved, size_t& tested) const {
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    if (knob == moved) continue;
    for (const Point& other : steps(point, knob)) {
      if (++tested > allowance_) return std::nullopt;
      if (violations(other).empty()) return other;
    }
  }
  return std::nullopt;
}

std::vector<Config> KnobGrid::neighbours(const Config& config) const {
  const std::optional<Point> point = point_of(config);
  if (!point) return {};
  std::multimap<size_t, Config> by_rank;  // Every knob's shortest steps come before any knob's longer ones.
  size_t tested = 0;
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    size_t rank = 0;
    for (const Point& step : steps(*point, knob)) {
      if (++tested > allowance_) break;
      const std::optional<Point> valid = violations(step).empty() ? step : made_up_for(step, knob, tested);
      if (valid) by_rank.emplace(rank++, config_of(*valid));
    }
  }
  std::vector<Config> configs;
  configs.reserve(by_rank.size());
  for (auto& [rank, neighbour] : by_rank) configs.push_back(std::move(neighbour));
  return configs;
}

}  // namespace kernmill::compiler
