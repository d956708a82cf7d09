// The families of kernels/scatter.cl and scatter_in_place.cl.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/key_sort.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {
namespace {

/// The host's side of scatter_terms.cl.
class ScatterTerms {
 public:
  /// `line` is one more value that the rows of a vector must share.
  explicit ScatterTerms(const Region& region, const Expression& line = 0)
      : region_(region),
        reduction_(region_.reductions.front()),
        epilogue_(region_),
        vector_(widest_dividing(region_.rows(), std::min(kAlignedSize, epilogue_.widest_vector()))) {
    // The rows of a vector must take the same updates.
    const auto is_shared = [this](const Expression& value) { return is_uniform(sweep(), value); };
    while (vector_ > 1 &&
           !std::ranges::all_of(Expressions{selection().key, selection().target, line}, is_shared))
      vector_ /= 2;
    term_instructions_ = sweep().instructions(region_.terms()) + static_cast<double>(6 * vector_);
    finish_instructions_ = epilogue_.instructions(vector_);
  }

  const Reduction::Selection& selection() const { return *reduction_.selection; }
  bool are_wholes() const { return reduction_.type() == ValueType::integer; }
  int64_t vector() const { return vector_; }
  /// For a vector of results that so many updates name.
  double instructions(double updates) const { return (updates * term_instructions_) + finish_instructions_; }

  void define(KernelWriter& writer) const {
    const std::string terms = VectorCode(writer, sweep()).assign("compute", {{"terms[i]", reduction_.term}});
    writer.add(
        fmt::format("INLINE void compute(Args args, index_t row, index_t column, {}* terms) {{\n{}}}\n",
                    KernelWriter::storage_type(widest_dtype(reduction_.type())), terms));
    epilogue_.define(writer, vector_);
    writer.define("LENGTH", region_.row_length());
    writer.define("TARGETS", selection().extent);
    writer.define("VECTOR", vector_);
    writer.define("KIND", kind_code(reduction_.kind));
    writer.define("WHOLES", are_wholes() ? 1 : 0);
  }

  /// A function of a row and a column.
  void define_integer(KernelWriter& writer, std::string_view name, const Expression& value) const {
    Sweep single = sweep();
    single.width = 1;
    const std::string body = VectorCode(writer, single).assign(name, {{"value", value}});
    writer.add(fmt::format(
        "INLINE int64 {}(Args args, index_t row, index_t column) {{\n  int64 value;\n{}  return value;\n}}\n",
        name, body));
  }

 private:
  Sweep sweep() const { return {region_, {"row", region_.kept}, {"column", region_.reduced}, vector_}; }

  const Region& region_;
  const Reduction& reduction_;
  Epilogue epilogue_;
  int64_t vector_;
  double term_instructions_ = 0;
  double finish_instructions_ = 0;
};

class Scatter final : public Family {
 public:
  explicit Scatter(const Problem& problem)
      : problem_(problem),
        region_(problem.region),
        sort_(problem),
        terms_(region_, sort_.line()),
        bytes_(region_.bytes()) {}

  std::string_view name() const override { return "scatter"; }

  /// With one way, nothing is sorted.
  std::vector<Knob> knobs() const override {
    return {{"threads", block_sizes(problem_.model, 64, 256)},
            {"lanes",
             problem_.model.is_cpu() ? std::vector<int64_t>{1} : std::vector<int64_t>{1, 4, 16, 64, 256}},
            {"merge_ways", {1, 4, 8, 16, 32}},
            {"starts", {0, 1}}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const bool sorts = knobs["merge_ways"] > 1;
    const auto length = static_cast<double>(region_.row_length().value());
    const bool has_starts = knobs["starts"] != 0;
    if (has_starts && !sorts) return "only sorted keys have segments";
    const Team team = team_of(knobs);
    if (team.threads % team.lanes != 0) return "the block is not made of whole teams";
    const int64_t vector = terms_.vector();
    const int64_t shared_bytes = team.shared_bytes(terms_.are_wholes() ? 2 * vector : vector);
    if (shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";
    const double share = length / static_cast<double>(team.lanes);
    const double probes = has_starts ? 1 : (sorts ? 1 + std::log2(length) : share);
    const double updates =
        share / static_cast<double>(std::max<int64_t>(terms_.selection().extent.value(), 1));
    const double time_us = problem_.model.time_us(
        {.blocks = blocks(knobs).value(),
         .threads = knobs["threads"],
         .shared_bytes = shared_bytes,
         .instructions =
             30 + (12 * probes) + terms_.instructions(updates) + team.combining_instructions(vector),
         .round_trips = 1 + (probes / 8) + updates,
         .l1_cycles = (probes + (4 * updates)) * static_cast<double>(knobs["threads"]) / 32,
         .memory_bytes = bytes_});
    if (!sorts) return time_us;
    return sort_.estimate(knobs["merge_ways"]) + (has_starts ? sort_.estimate_starts() : 0.0) +
           Estimate(time_us);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, region_.rows() + knobs["threads"] * terms_.vector());
    if (knobs["merge_ways"] > 1) {
      const Memory keys = sort_.emit(knobs["merge_ways"], candidate);
      writer.define("KEYS", writer.read(keys));
      if (knobs["starts"] != 0) writer.define("STARTS", writer.read(sort_.emit_starts(keys, candidate)));
      terms_.define_integer(writer, "line_of", sort_.line());
    } else {
      terms_.define_integer(writer, "key_of", terms_.selection().key);
    }
    terms_.define_integer(writer, "target_of", terms_.selection().target);
    terms_.define(writer);
    team_of(knobs).define(writer);
    writer.define("ROWS", region_.rows());
    writer.define("COLUMN_BITS", KeySort::kColumnBits);
    candidate.steps.push_back(std::move(writer).finish("scatter.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  static Team team_of(const KnobValues& knobs) { return {knobs["threads"], knobs["lanes"], false}; }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(region_.rows(), team_of(knobs).teams() * terms_.vector());
  }

  const Problem& problem_;
  const Region& region_;
  KeySort sort_;
  ScatterTerms terms_;
  double bytes_;
};

class ScatterInPlace final : public Family {
 public:
  /// `axis` is the kept loop that the keys name.
  ScatterInPlace(const Problem& problem, Loops::const_iterator axis)
      : problem_(problem),
        region_(problem.region),
        terms_(region_),
        inner_(region_.extent_of({axis + 1, region_.kept.end()})),
        count_(region_.extent_of({region_.kept.begin(), axis}) * region_.row_length() * inner_) {}

  std::string_view name() const override { return "scatter_in_place"; }
  std::vector<Knob> knobs() const override { return {{"threads", block_sizes(problem_.model, 64, 256)}}; }

  Estimate estimate(const KnobValues& knobs) const override {
    const auto probes = static_cast<double>(region_.row_length().value());
    const int64_t element_bytes = region_.writes.front().access.memory.element_bytes();
    return problem_.model.time_us({.blocks = blocks(knobs).value(),
                                   .threads = knobs["threads"],
                                   .instructions = 30 + (12 * probes) + terms_.instructions(1),
                                   .round_trips = 1 + (probes / 8),
                                   .l1_cycles = (probes + 8) * static_cast<double>(knobs["threads"]) / 32,
                                   .memory_bytes = static_cast<double>(3 * count_.value() * element_bytes)});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, max(region_.rows(), count_) + knobs["threads"] * terms_.vector());
    terms_.define_integer(writer, "key_of", terms_.selection().key);
    terms_.define(writer);
    writer.define("COUNT", count_);
    writer.define("INNER", inner_);
    candidate.steps.push_back(
        std::move(writer).finish("scatter_in_place.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  Size blocks(const KnobValues& knobs) const { return ceil_div(count_, knobs["threads"] * terms_.vector()); }

  const Problem& problem_;
  const Region& region_;
  ScatterTerms terms_;
  Size inner_;
  Size count_;  ///< Of the updates' elements.
};

bool writes_what_it_reads(const Region& region) {
  const std::string& written = region.writes.front().access.memory.buffer;
  return std::ranges::any_of(region.reads, [&](const Access& read) { return read.memory.buffer == written; });
}

}  // namespace

void offer_scatters(const Problem& problem, Families& families) {
  const Region& region = problem.region;
  if (region.reductions.empty()) return;
  const auto& selection = region.reductions.front().selection;
  if (!selection) return;
  const auto axis = selection->target.op() == Op::index
                        ? std::ranges::find(region.kept, selection->target.source())
                        : region.kept.end();
  if (writes_what_it_reads(region) && axis != region.kept.end() &&
      region.extents[*axis] == selection->extent) {
    families.push_back(std::make_unique<ScatterInPlace>(problem, axis));
    // Only many updates, which each look at all others, can cost more than a pass over all results.
    constexpr int64_t kFewUpdates = 16;
    if (region.row_length().high() <= kFewUpdates) return;
  }
  families.push_back(std::make_unique<Scatter>(problem));
}

}  // namespace kernmill::compiler
