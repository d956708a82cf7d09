// The host's side of kernels/transpose.cl.

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/family.hpp"

namespace kernmill::compiler {
namespace {

class TiledTranspose final : public Family {
 public:
  /// `axes` are those of the load along the kept loops, and `fastest` is one of them other than the last.
  TiledTranspose(const Problem& problem, Expression load, const Axes& axes, size_t fastest)
      : problem_(problem),
        load_(std::move(load)),
        read_(problem.region.reads[load_.source()]),
        epilogue_(problem.region),
        bytes_(problem.region.bytes()) {
    Sizes extents;
    for (const Axis& axis : axes) extents.push_back(axis.extent);
    const Sizes flat = row_major_strides(extents);
    in_ = {extents[fastest],
           axes.back().step.offset,
           {},
           read_.memory.element_bytes(),
           read_.memory.widest_vector()};
    out_ = {extents.back(), flat[fastest], {}, epilogue_.result_bytes(), epilogue_.widest_vector()};
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      if (axis == fastest) continue;
      in_.planes.push_back(axes[axis]);
      out_.planes.push_back({extents[axis], {flat[axis]}});
      in_.widest = widest_dividing(axes[axis].step.offset, in_.widest);
    }
    in_.widest = widest_dividing(read_.address.offset, widest_dividing(in_.pitch, in_.widest));
    const Sweep alone{problem.region, {"at", problem.region.kept}};
    instructions_ = epilogue_.instructions(1) - alone.instructions(std::span(&load_, 1));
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
      return tile >= side.extent.value() ? 1 : 1 + (32 / static_cast<double>(tile * side.element_bytes));
    };
    const auto accesses = [&](const Side& side, int64_t tile) {
      return static_cast<double>(ceil_div(each, side.vector(tile)));
    };
    return problem_.model.time_us(
        {.blocks = blocks(knobs).value(),
         .threads = threads,
         .registers = 20 + each,
         .shared_bytes = shared_bytes,
         .instructions = 40 + ((2 + instructions_) * static_cast<double>(each)) +
                         (8 * (accesses(in_, in_tile) + accesses(out_, out_tile))),
         .l1_cycles = static_cast<double>(in_tile * out_tile) / 6,
         .memory_bytes = bytes_ * (waste(in_, in_tile) + waste(out_, out_tile)) / 2});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, problem_.region.rows());
    const std::string in = writer.read(read_.memory);
    writer.define("IN", fmt::format("({} + {})", in, writer.code(read_.address.offset)));
    writer.define("LOAD", writer.loader(read_.memory.dtype));
    epilogue_.define(writer, out_.vector(knobs["out_tile"]), "", load_);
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
    int64_t element_bytes = 0;
    int64_t widest = 1;

    int64_t vector(int64_t tile) const { return widest_dividing(extent, std::min(tile, widest)); }
  };

  Size blocks(const KnobValues& knobs) const {
    return extent_of(in_.planes) * ceil_div(in_.extent, knobs["in_tile"]) *
           ceil_div(out_.extent, knobs["out_tile"]);
  }

  static void define_side(KernelWriter& writer, const std::string& prefix, const Side& side, int64_t tile) {
    writer.define(prefix + "_EXTENT", side.extent);
    writer.define(prefix + "_PITCH", side.pitch);
    writer.define(prefix + "_TILE", tile);
    writer.define(prefix + "_VECTOR", side.vector(tile));
  }

  const Problem& problem_;
  Expression load_;
  const Access& read_;
  Epilogue epilogue_;
  double bytes_;
  double instructions_ = 0;  ///< Of one element, beyond moving it.
  Side in_;
  Side out_;
};

}  // namespace

void offer_transposes(const Problem& problem, Families& families) {
  const Region& region = problem.region;
  if (!region.reductions.empty()) return;
  const Sweep sweep{region, {"at", region.kept}};
  Expressions loads = loads_in(region.written(true));
  std::ranges::stable_sort(loads, std::greater(),
                           [&](const Expression& load) { return region.bytes_of(load); });
  for (const Expression& load : loads) {
    const Access& read = region.reads[load.source()];
    if (load.type() != ValueType::real || !read.is_plain()) continue;
    const Axes axes = sweep.axes(read.address, sweep.along);
    const auto fastest = std::ranges::find_if(axes, [](const Axis& axis) { return axis.step.offset.is(1); });
    if (fastest == axes.end() || axes.back().step.offset.is(1) || axes.back().step.offset.is(0)) continue;
    families.push_back(std::make_unique<TiledTranspose>(problem, load, axes, fastest - axes.begin()));
    return;
  }
}

}  // namespace kernmill::compiler
