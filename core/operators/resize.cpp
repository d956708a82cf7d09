// Resampling to another shape, as PyTorch's interpolate does.

#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {
namespace {

constexpr size_t kMaxResizedAxes = 3;

enum class Mode { nearest, nearest_exact, linear };

/// One axis that changes. Element i of the result lies at (i * step + start) / scale in x, in whole numbers,
/// so that no rounding decides which pixel is read.
struct Resampling {
  size_t axis;
  int64_t from;
  int64_t to;
  int64_t step;
  int64_t start;
  int64_t scale;

  /// The pixel at or before element i, and the weight of the one after it.
  std::pair<Expression, Expression> source(const Expression& i) const {
    const Expression position = start < 0 ? call(Op::max, i * step + start, 0) : i * step + start;
    return {call(Op::floor_div, position, scale), call(Op::mod, position, scale) / scale};
  }
  Expression after(const Expression& pixel) const { return call(Op::min, pixel + 1, from - 1); }
};

Resampling resampling(size_t axis, int64_t from, int64_t to, Mode mode, bool aligns_corners) {
  if (mode == Mode::nearest) return {axis, from, to, from, 0, to};
  if (mode == Mode::nearest_exact) return {axis, from, to, 2 * from, from, 2 * to};
  if (aligns_corners) return {axis, from, to, from - 1, 0, std::max<int64_t>(to - 1, 1)};
  return {axis, from, to, 2 * from, from - to, 2 * to};
}

struct Resize {
  explicit Resize(OperatorReader& reader)
      : x(reader.input("x")),
        mode(static_cast<Mode>(reader.choice("mode", {"nearest", "nearest_exact", "linear"}))) {
    const bool aligns_corners = reader.flag("align_corners");
    if (aligns_corners && mode != Mode::linear)
      reader.workload().at("align_corners").fail("only the mode \"linear\" can align the corners");
    if (mode == Mode::linear) reader.require_float("x", "the mode \"linear\" needs floats");

    const Field field = reader.workload().at("size");
    if (field.items().size() != x.rank())
      field.must_be(
          fmt::format("a list of {}: for each axis of x its new size, or null to keep it", x.rank()));
    Json canonical = Json::array();
    out = x.shape;
    for (const Field& item : field.items()) {
      const size_t axis = canonical.size();
      const bool stays = item.json().is_null() || (item.is_integer() && x.shape[axis] == item.integer());
      canonical.push_back(stays ? Json() : Json(item.integer(1, kMaxWindowAttribute)));
      if (stays) continue;
      const int64_t from = reader.fixed_size("x", axis);
      if (from < 1 || from > kMaxWindowAttribute)
        item.fail(fmt::format("axis {} of x has {} elements; resizing needs 1 to {}", axis, from,
                              kMaxWindowAttribute));
      out[axis] = item.integer();
      axes.push_back(resampling(axis, from, item.integer(), mode, aligns_corners));
    }
    if (axes.size() > kMaxResizedAxes)
      field.fail(fmt::format("{} axes would change; the limit is {}", axes.size(), kMaxResizedAxes));
    reader.keep("size", canonical);
    has_batch = x.rank() > 0 && canonical[0].is_null();
    if (has_batch) reader.set_batch_axis("x", 0);
  }

  /// Resamples along the first `count` of the axes.
  Expression sample(const Expressions& point, size_t count) const {
    if (count == 0) return x.at(point);
    const Resampling& along = axes[axes.size() - count];
    const auto [pixel, weight] = along.source(point[along.axis]);
    const Expression before = sample(with_item(point, along.axis, pixel), count - 1);
    if (mode != Mode::linear) return before;
    return before * (1.0 - weight) +
           sample(with_item(point, along.axis, along.after(pixel)), count - 1) * weight;
  }

  Value x;
  Mode mode;
  Sizes out;
  std::vector<Resampling> axes;
  bool has_batch = false;
};

const Names kAttributes{"size", "mode", "align_corners"};

void read_resize(OperatorReader& reader) {
  reader.expect(kAttributes, {"x"});
  const Resize resize(reader);
  reader.result("out", reader.graph().map(resize.out, [&](const Expressions& point) {
    return resize.sample(point, resize.axes.size());
  }));
}

constexpr auto kOperators = std::to_array<Operator>({{"resize", read_resize}});

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace kernmill
