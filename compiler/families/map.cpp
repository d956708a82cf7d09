// Elementwise operators, transposes, and every operator whose sums have no terms.

#include <algorithm>

#include "compiler/families/family.hpp"
#include "compiler/families/pointwise.hpp"

namespace kernmill::compiler {
namespace {

class Map final : public Family {
 public:
  Map(const Problem& problem, Pointwise pointwise, std::string_view initial = "0.0f")
      : problem_(problem), pointwise_(std::move(pointwise)), initial_(initial) {}

  std::string_view name() const override { return "map"; }

  std::vector<Knob> knobs() const override {
    if (problem_.output().bytes() == 0) return {};
    return {{"threads", block_sizes(problem_.model, 64, 512)},
            {"vector", powers_of_two(1, problem_.widest_vector())},
            {"unroll", {1, 2, 4}}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (problem_.output().bytes() == 0) return 0.0;
    const int64_t vector = knobs["vector"];
    const int64_t unroll = knobs["unroll"];
    const auto element = static_cast<double>(problem_.element_bytes());
    const auto width = static_cast<double>(vector);

    double l1_cycles = warp_access_cycles(width * element, 0);
    for (const Pointwise::Input& input : pointwise_.inputs) {
      const auto stride = static_cast<double>(input.axes.empty() ? 0 : input.axes.back().step.offset.value());
      l1_cycles += stride > 1 ? width * warp_access_cycles(element, stride * width * element)
                              : warp_access_cycles(width * element, 0);
    }
    return problem_.model.time_us(
        {.blocks = blocks(knobs),
         .threads = knobs["threads"],
         .registers = 16 + (unroll * vector * std::ssize(pointwise_.inputs)),
         .instructions = 12 + (static_cast<double>(unroll) * (8 + pointwise_.instructions(vector))),
         .l1_cycles = l1_cycles * static_cast<double>(unroll * knobs["threads"]) / 32,
         .memory_bytes = pointwise_.bytes(problem_) + static_cast<double>(problem_.output().bytes())});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Size count = pointwise_.points();
    const bool ragged = !count.multiple_of(knobs["vector"]);
    KernelWriter writer(problem_, count.value());
    define_pointwise(writer, "compute", pointwise_, knobs["vector"]);
    if (ragged) define_pointwise(writer, "compute_one", pointwise_, 1);
    writer.define("OUT", writer.write({problem_.output().name}));
    writer.define("COUNT", count);
    writer.define("VECTOR", knobs["vector"]);
    writer.define("UNROLL", knobs["unroll"]);
    writer.define("RAGGED", ragged ? 1 : 0);
    writer.define("INITIAL", initial_);
    candidate.steps.push_back(std::move(writer).finish("map.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  int64_t blocks(const KnobValues& knobs) const {
    return ceil_div(pointwise_.points().value(), knobs["threads"] * knobs["vector"] * knobs["unroll"]);
  }

  const Problem& problem_;
  Pointwise pointwise_;
  std::string_view initial_;
};

/// The input's axes in the output's order.
Axes permuted_axes(const Problem& problem, const Transpose& transpose) {
  const Sizes shape = problem.shape_of("x");
  const Sizes strides = strides_of(shape);
  Axes axes;
  for (const int axis : transpose.perm) {
    axes.push_back({shape[static_cast<size_t>(axis)], {strides[static_cast<size_t>(axis)]}});
  }
  return merged(axes);
}

class TiledTranspose final : public Family {
 public:
  /// The last of `axes` is not the input's fastest.
  TiledTranspose(const Problem& problem, const Axes& axes) : problem_(problem) {
    Sizes extents;
    for (const Axis& axis : axes) extents.push_back(axis.extent);
    const Sizes out_strides = strides_of(extents);
    out_.extent = axes.back().extent;
    in_.pitch = axes.back().step.offset;
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      if (axes[axis].step.offset.is(1)) {
        in_.extent = extents[axis];
        out_.pitch = out_strides[axis];
      } else {
        in_.planes.push_back(axes[axis]);
        out_.planes.push_back({extents[axis], {out_strides[axis]}});
      }
    }
  }

  std::string_view name() const override { return "transpose"; }

  std::vector<Knob> knobs() const override {
    return {{"threads", block_sizes(problem_.model, 64, 512)},
            {"in_tile", powers_of_two(2, 256)},
            {"out_tile", powers_of_two(2, 256)}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const int64_t in_tile = knobs["in_tile"];
    const int64_t out_tile = knobs["out_tile"];
    const int64_t threads = knobs["threads"];
    const int64_t shared_bytes = 4 * out_tile * (in_tile + 1);
    if (shared_bytes > problem_.model.static_shared_bytes()) return "the tile does not fit in shared memory";
    const int64_t each = in_tile * out_tile / threads;
    if (each < 1 || each > 32) return "a thread should move 1 to 32 elements";

    // Runs shorter than a cache line waste the rest of it.
    const auto waste = [&](const Side& side, int64_t tile) {
      const auto run = static_cast<double>(tile * problem_.element_bytes());
      return tile >= side.extent.value() ? 1 : 1 + (32 / run);
    };
    const auto accesses = [&](const Side& side, int64_t tile) {
      return static_cast<double>(ceil_div(each, vector(side, tile)));
    };
    return problem_.model.time_us({.blocks = blocks(knobs),
                                   .threads = threads,
                                   .registers = 20 + each,
                                   .shared_bytes = shared_bytes,
                                   .instructions = 40 + (2 * static_cast<double>(each)) +
                                                   (8 * (accesses(in_, in_tile) + accesses(out_, out_tile))),
                                   .l1_cycles = static_cast<double>(in_tile * out_tile) / 6,
                                   .memory_bytes = static_cast<double>(problem_.output().bytes()) *
                                                   (waste(in_, in_tile) + waste(out_, out_tile))});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, element_count(problem_.output().shape));
    writer.define("IN", writer.read({"x"}));
    writer.define("OUT", writer.write({problem_.output().name}));
    define_side(writer, "IN", in_, knobs["in_tile"]);
    define_side(writer, "OUT", out_, knobs["out_tile"]);
    define_offset(writer, "in_origin", merged(in_.planes));
    define_offset(writer, "out_origin", merged(out_.planes));
    candidate.steps.push_back(std::move(writer).finish("transpose.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  struct Side {
    Size extent;  ///< Of its fastest axis.
    Size pitch;   ///< Along the other side's fastest axis.
    Axes planes;
  };

  int64_t vector(const Side& side, int64_t tile) const {
    return widest_dividing(side.extent, std::min(tile, problem_.widest_vector()));
  }

  int64_t blocks(const KnobValues& knobs) const {
    return extent_of(in_.planes).value() * ceil_div(in_.extent.value(), knobs["in_tile"]) *
           ceil_div(out_.extent.value(), knobs["out_tile"]);
  }

  void define_side(KernelWriter& writer, const std::string& prefix, const Side& side, int64_t tile) const {
    writer.define(prefix + "_EXTENT", side.extent);
    writer.define(prefix + "_PITCH", side.pitch);
    writer.define(prefix + "_TILE", tile);
    writer.define(prefix + "_VECTOR", vector(side, tile));
  }

  const Problem& problem_;
  Side in_;
  Side out_;
};

}  // namespace

void offer_maps(const Problem& problem, Families& families) {
  const Operator& op = problem.workload.op();
  const Sizes shape = problem.shape_of(problem.output().name);
  if (problem.output().bytes() == 0) {
    families.push_back(std::make_unique<Map>(problem, Pointwise{}));
  } else if (const auto* elementwise = std::get_if<Elementwise>(&op)) {
    families.push_back(
        std::make_unique<Map>(problem, broadcast_pointwise(problem, elementwise->expr, shape)));
  } else if (const auto* transpose = std::get_if<Transpose>(&op)) {
    const Axes axes = permuted_axes(problem, *transpose);
    families.push_back(
        std::make_unique<Map>(problem, Pointwise{shape, input_expression("x"), {{"x", {"x"}, axes}}}));
    if (axes.size() > 1 && !axes.back().step.offset.is(1)) {
      families.push_back(std::make_unique<TiledTranspose>(problem, axes));
    }
  } else if (problem.is_empty()) {
    const auto* reduce = std::get_if<Reduce>(&op);
    const bool is_mean = reduce != nullptr && reduce->kind == Reduce::Kind::mean;
    families.push_back(
        std::make_unique<Map>(problem, epilogue_of(problem), is_mean ? "NOT_A_NUMBER" : "0.0f"));
  }
}

}  // namespace kernmill::compiler
