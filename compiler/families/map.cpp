// The host's side of kernels/map.cl.

#include "compiler/families/map.hpp"

#include <algorithm>
#include <map>

#include "compiler/families/epilogue.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kMostUnroll = 4;

class Map final : public Family {
 public:
  Map(const Problem& problem, const Region& region)
      : problem_(problem), region_(region), bytes_(region.bytes()) {
    if (region_.writes.empty()) return;
    const Expressions values = region_.written(true);
    row_ = Epilogue(region_).sweep(1).row(values);
    const Expressions loads = loads_in(values);
    loads_ = std::ssize(loads);
    // A mask beside floats does not make their vectors longer.
    int64_t widest = Epilogue(region_).widest_vector();
    for (const Expression& load : loads) {
      if (is_float(load.dtype())) widest = std::max(widest, kFullAlignment / size_of(load.dtype()));
    }
    if (problem.model.is_cpu())
      widest = std::max(widest, widest_dividing(problem.model.limits().vector_width, 8));
    for (const int64_t width : vectors_ = powers_of_two(1, widest)) {
      const Sweep sweep = Epilogue(region_, skips_row_ends(width)).sweep(width);
      Cost& cost = costs_[width] = {sweep.instructions(values)};
      for (const Expression& load : loads) cost.l1_cycles += sweep.l1_cycles(region_.reads[load.source()]);
      for (const Region::Write& write : region_.writes) cost.l1_cycles += sweep.l1_cycles(write.access);
    }
  }

  std::string_view name() const override { return "map"; }

  std::vector<Knob> knobs() const override {
    if (region_.writes.empty()) return {};
    return {{"threads", block_sizes(problem_.model, 64, 512)},
            {"vector", vectors_},
            {"unroll", powers_of_two(1, kMostUnroll)}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (region_.writes.empty()) return 0.0;
    const int64_t unroll = knobs["unroll"];
    const Cost& cost = costs_.at(knobs["vector"]);
    return problem_.model.time_us(
        {.blocks = blocks(knobs).value(),
         .threads = knobs["threads"],
         .registers = std::min<int64_t>(16 + (unroll * knobs["vector"] * loads_), kMostRegisters),
         .instructions = 12 + (static_cast<double>(unroll) * (8 + cost.instructions)),
         .l1_cycles = cost.l1_cycles * static_cast<double>(unroll * knobs["threads"]) / 32,
         .memory_bytes = bytes_});
  }

  double build_seconds(const KnobValues& knobs) const override {
    if (region_.writes.empty()) return 0;
    return 0.1 + (2e-3 * static_cast<double>(knobs["vector"] * knobs["unroll"] *
                                             (loads_ + std::ssize(region_.writes))));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Size count = region_.rows();
    const bool in_rows = skips_row_ends(knobs["vector"]);
    const bool ragged = !count.multiple_of(knobs["vector"]);
    KernelWriter writer(problem_, count);
    const Epilogue epilogue(region_, in_rows);
    epilogue.define(writer, knobs["vector"]);
    if (ragged || in_rows) epilogue.define(writer, 1, "_one");
    if (in_rows) writer.define("ROW", row_);
    writer.define("COUNT", count);
    writer.define("VECTOR", knobs["vector"]);
    writer.define("UNROLL", knobs["unroll"]);
    writer.define("RAGGED", ragged ? 1 : 0);
    candidate.steps.push_back(std::move(writer).finish("map.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  /// Of one vector.
  struct Cost {
    double instructions = 0;
    double l1_cycles = 0;
  };

  /// Where rows of an odd length are long, few vectors cross their ends. Without those, what a row shares is
  /// loaded once for a vector, and not for each of its elements.
  bool skips_row_ends(int64_t width) const {
    return !row_.multiple_of(width) && row_ != region_.rows() && row_.low() >= kMostUnroll * width * width;
  }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(region_.rows(), knobs["threads"] * knobs["vector"] * knobs["unroll"]);
  }

  const Problem& problem_;
  const Region& region_;
  double bytes_;
  Size row_;
  int64_t loads_ = 0;
  std::vector<int64_t> vectors_;
  std::map<int64_t, Cost> costs_;
};

}  // namespace

std::unique_ptr<Family> map_family(const Problem& problem, const Region& region) {
  return std::make_unique<Map>(problem, region);
}

void offer_maps(const Problem& problem, Families& families) {
  if (problem.region.reductions.empty()) families.push_back(map_family(problem, problem.region));
}

}  // namespace kernmill::compiler
