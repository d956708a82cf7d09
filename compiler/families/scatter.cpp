// The family of kernels/scatter.cl.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/key_sort.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {
namespace {

class Scatter final : public Family {
 public:
  explicit Scatter(const Problem& problem)
      : problem_(problem),
        region_(problem.region),
        reduction_(region_.reductions.front()),
        selection_(*reduction_.selection),
        sort_(problem),
        epilogue_(region_),
        vector_(widest_dividing(region_.rows(), std::min(kAlignedSize, epilogue_.widest_vector()))),
        bytes_(region_.bytes()) {
    // The rows of a vector must take the same updates.
    const auto is_shared = [this](const Expression& value) { return is_uniform(sweep(), value); };
    while (vector_ > 1 &&
           !std::ranges::all_of(Expressions{selection_.key, selection_.target, sort_.line()}, is_shared))
      vector_ /= 2;
    term_instructions_ = sweep().instructions(region_.terms()) + static_cast<double>(6 * vector_);
    finish_instructions_ = epilogue_.instructions(vector_);
  }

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
    const int64_t shared_bytes =
        team.shared_bytes(reduction_.type() == ValueType::integer ? 2 * vector_ : vector_);
    if (shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";
    const double share = length / static_cast<double>(team.lanes);
    const double probes = has_starts ? 1 : (sorts ? 1 + std::log2(length) : share);
    const double updates = share / static_cast<double>(std::max<int64_t>(selection_.extent.value(), 1));
    const double time_us = problem_.model.time_us(
        {.blocks = blocks(knobs).value(),
         .threads = knobs["threads"],
         .shared_bytes = shared_bytes,
         .instructions = 30 + (12 * probes) + (updates * term_instructions_) +
                         team.combining_instructions(vector_) + finish_instructions_,
         .round_trips = 1 + (probes / 8) + updates,
         .l1_cycles = (probes + (4 * updates)) * static_cast<double>(knobs["threads"]) / 32,
         .memory_bytes = bytes_});
    if (!sorts) return time_us;
    return sort_.estimate(knobs["merge_ways"]) + (has_starts ? sort_.estimate_starts() : 0.0) +
           Estimate(time_us);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, region_.rows() + knobs["threads"] * vector_);
    if (knobs["merge_ways"] > 1) {
      const Memory keys = sort_.emit(knobs["merge_ways"], candidate);
      writer.define("KEYS", writer.read(keys));
      if (knobs["starts"] != 0) writer.define("STARTS", writer.read(sort_.emit_starts(keys, candidate)));
      define_integer(writer, "line_of", sort_.line());
    } else {
      define_integer(writer, "key_of", selection_.key);
    }
    define_integer(writer, "target_of", selection_.target);
    const std::string terms = VectorCode(writer, sweep()).assign("compute", {{"terms[i]", reduction_.term}});
    writer.add(
        fmt::format("INLINE void compute(Args args, index_t row, index_t column, {}* terms) {{\n{}}}\n",
                    KernelWriter::storage_type(widest_dtype(reduction_.type())), terms));
    epilogue_.define(writer, vector_);
    team_of(knobs).define(writer);
    writer.define("ROWS", region_.rows());
    writer.define("LENGTH", region_.row_length());
    writer.define("TARGETS", selection_.extent);
    writer.define("COLUMN_BITS", KeySort::kColumnBits);
    writer.define("VECTOR", vector_);
    writer.define("KIND", kind_code(reduction_.kind));
    writer.define("WHOLES", reduction_.type() == ValueType::integer ? 1 : 0);
    candidate.steps.push_back(std::move(writer).finish("scatter.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  Sweep sweep() const { return {region_, {"row", region_.kept}, {"column", region_.reduced}, vector_}; }

  static Team team_of(const KnobValues& knobs) { return {knobs["threads"], knobs["lanes"], false}; }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(region_.rows(), team_of(knobs).teams() * vector_);
  }

  void define_integer(KernelWriter& writer, std::string_view name, const Expression& value) const {
    Sweep single = sweep();
    single.width = 1;
    const std::string body = VectorCode(writer, single).assign(name, {{"value", value}});
    writer.add(fmt::format(
        "INLINE int64 {}(Args args, index_t row, index_t column) {{\n  int64 value;\n{}  return value;\n}}\n",
        name, body));
  }

  const Problem& problem_;
  const Region& region_;
  const Reduction& reduction_;
  const Reduction::Selection& selection_;
  KeySort sort_;
  Epilogue epilogue_;
  int64_t vector_;
  double bytes_;
  double term_instructions_ = 0;
  double finish_instructions_ = 0;
};

}  // namespace

void offer_scatters(const Problem& problem, Families& families) {
  const std::vector<Reduction>& reductions = problem.region.reductions;
  if (!reductions.empty() && reductions.front().selection)
    families.push_back(std::make_unique<Scatter>(problem));
}

}  // namespace kernmill::compiler
