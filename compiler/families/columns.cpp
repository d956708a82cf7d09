// The family of kernels/columns.cl.

#include <algorithm>

#include <fmt/format.h>

#include "compiler/families/operation_code.hpp"
#include "compiler/families/reduce_launch.hpp"
#include "compiler/region/passes.hpp"

namespace kernmill::compiler {
namespace {

class Columns final : public Family {
 public:
  explicit Columns(const Problem& problem)
      : problem_(problem),
        region_(problem.region),
        layout_(region_),
        vector_(layout_.widest_vector),
        // The statistics stay in registers, so each is named by its code.
        passes_(passes_of(
            region_,
            [count = 0](DType dtype) mutable {
              return Memory{fmt::format("statistics->value[{}][i]", count++), dtype};
            },
            Launches::one)),
        bytes_(region_.bytes()) {
    for (const Region& pass : passes_.reducing) {
      most_reductions_ = std::max(most_reductions_, std::ssize(pass.reductions));
      add_costs(pass, pass.terms());
    }
    if (passes_.points) add_costs(*passes_.points, passes_.points->written(true));
    for (const Region::Write& write : region_.writes)
      written_bytes_ += write.per_row ? 0 : static_cast<double>(write.access.memory.element_bytes());
  }

  std::string_view name() const override { return "columns"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 128, 512);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            {"unroll", {1, 2, 4, 8}},
            cluster_knob(problem_.model)};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const ResourceUsage usage = usage_of(knobs);
    if (usage.shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";
    if (knobs["unroll"] > 1 && usage.registers > problem_.model.unit_registers() / usage.threads)
      return "the loads in flight do not fit in registers";
    // While a block combines its totals, its unit mostly waits.
    constexpr double kIdleShare = 0.35;
    return problem_.model.time_us(usage) * (1 + kIdleShare);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Team layout = team(knobs);
    KernelWriter writer(problem_, layout.steps * (layout.lanes * knobs["cluster"]));
    writer.extend_reach(region_.rows() + layout.teams() * vector_);
    writer.add(fmt::format("typedef struct {{\n  float value[{}][{}];\n}} Statistics;\n",
                           passes_.statistics.size(), vector_));
    define_passes(writer);
    define_writes(writer);
    layout.define(writer);
    writer.define("ROWS", region_.rows());
    writer.define("LENGTH", region_.row_length());
    writer.define("VECTOR", vector_);
    writer.define("CLUSTER", knobs["cluster"]);
    writer.define("MOST_REDUCTIONS", most_reductions_);
    writer.define("RESIDENT_BLOCKS", 1);
    candidate.steps.push_back(std::move(writer).finish("columns.cl", blocks(knobs), layout.threads));
  }

 private:
  Sweep sweep(const Region& pass) const {
    return {pass, {"row", region_.kept}, {"column", region_.reduced}, vector_};
  }

  /// Only what changes along a row is done at each step.
  void add_costs(const Region& pass, const Expressions& values) {
    Expressions loads;
    for (const Expression& node : nodes_of(values)) {
      if ((pass.loops_of(node) & bits_of(region_.reduced)) == 0) continue;
      step_instructions_ += static_cast<double>(vector_) * std::max(instruction_count(node), 1.0);
      if (node.op() == Op::load) loads.push_back(node);
    }
    step_instructions_ += 12 + static_cast<double>(2 * vector_ * std::ssize(pass.reductions));
    most_loads_ = std::max(most_loads_, std::ssize(loads));
    loads_ += std::ssize(loads);
    read_bytes_ += pass.read_bytes(loads);
    most_read_bytes_ = std::max(most_read_bytes_, pass.read_bytes(loads));
  }

  Team team(const KnobValues& knobs) const {
    Team layout{knobs["threads"], knobs["lanes"], false, knobs["unroll"]};
    layout.cover(ceil_div(region_.row_length(), knobs["cluster"]));
    return layout;
  }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(region_.rows(), knobs["threads"] / knobs["lanes"] * vector_) * knobs["cluster"];
  }

  ResourceUsage usage_of(const KnobValues& knobs) const {
    const CostModel& model = problem_.model;
    const Team layout = team(knobs);
    const int64_t cluster = knobs["cluster"];
    const int64_t totals = most_reductions_ * vector_;
    const auto steps = static_cast<double>(layout.steps.value());
    const auto passes = static_cast<double>(passes_.reducing.size());
    const auto vector_bytes = static_cast<double>(layout_.element_bytes * vector_);

    // Of a row that is read again: whether the unit's own cache still holds it, or else the shared one.
    const auto units = static_cast<double>(std::min(model.limits().units, blocks(knobs).value()));
    const double waste = layout.sector_waste(vector_bytes, layout_.far_bytes);
    const bool stays_in_unit = most_read_bytes_ * waste / units < kUnitCacheBytes;
    const bool stays_in_cache = 2 * bytes_ < static_cast<double>(model.limits().cache_bytes);
    const double reread = read_bytes_ - most_read_bytes_;
    const double written =
        written_bytes_ * static_cast<double>((region_.rows() * region_.row_length()).value());
    const double trips = steps / static_cast<double>(layout.unroll);
    // A CPU's work-items run one after another, so it is each one's own walk that must follow memory.
    const double strides_across = model.is_cpu() ? 4 : 1;
    return {.blocks = blocks(knobs).value(),
            .cluster = cluster,
            .threads = layout.threads,
            .registers = std::min<int64_t>(
                24 + (vector_ * (std::min<int64_t>(std::ssize(passes_.statistics), 5) + 2)) +
                    (layout.unroll * std::max<int64_t>(4 * most_loads_, vector_)),
                255),
            .shared_bytes = 4 * totals * (layout.parts(model) + (cluster > 1 ? 2 : 0)) * layout.teams(),
            .instructions = 80 + (strides_across * steps * step_instructions_) +
                            (passes * layout.combining_instructions(totals)),
            .round_trips =
                (trips * (1 + (passes * (stays_in_unit ? 0.2 : 1)))) + (passes * (cluster > 1 ? 2 : 1)),
            .l1_cycles = steps * static_cast<double>((loads_ + 1) * layout.threads) / 32 *
                         layout.load_cycles(vector_bytes, layout_.far_bytes),
            .cache_bytes = waste * (most_read_bytes_ + (stays_in_unit ? 0 : reread) + (waste * written)),
            .memory_bytes = bytes_ + (stays_in_unit || stays_in_cache ? 0 : reread)};
  }

  VectorCode code_for(KernelWriter& writer, const Region& pass) const {
    VectorCode code(writer, sweep(pass));
    for (size_t k = 0; k < passes_.statistics.size(); ++k)
      code.give(Expression::load(region_.reads.size() + k, DType::float32, {}), passes_.statistics[k].buffer);
    return code;
  }

  void define_passes(KernelWriter& writer) const {
    std::string terms;
    std::string conclusions;
    std::vector<std::string> calls;
    for (const Region& pass : passes_.reducing) {
      const size_t number = calls.size();
      VectorCode code = code_for(writer, pass);
      std::vector<VectorCode::Assignment> assignments;
      uint64_t kinds = 0;
      for (size_t r = 0; r < pass.reductions.size(); ++r) {
        assignments.push_back({fmt::format("x[{} * {} + i]", r, vector_), pass.reductions[r].term});
        kinds |= static_cast<uint64_t>(pass.reductions[r].kind) << (2 * r);
        code.give(Expression::reduced(r * Reduction::kSlots, ValueType::real),
                  fmt::format("totals[{} * {} + i]", r, vector_));
      }
      terms += fmt::format("  if (pass == {}) {{\n{}  }}\n", number,
                           code.assign(fmt::format("terms{}", number), assignments));
      assignments.clear();
      for (const Region::Write& write : pass.writes)
        assignments.push_back({write.access.memory.buffer, write.value});
      conclusions += fmt::format("  if (pass == {}) {{\n{}  }}\n", number,
                                 code.assign(fmt::format("conclude{}", number), assignments));
      calls.push_back(fmt::format("run_pass(args, {}, {}, {:#x}, row, &statistics, exchange)", number,
                                  pass.reductions.size(), kinds));
    }
    writer.add(fmt::format(R"(
INLINE void terms(Args args, int pass, index_t row, index_t column, const Statistics* statistics, float* x) {{
{}}}
INLINE void conclude(Args args, int pass, index_t row, const float* totals, Statistics* statistics) {{
{}}}
)",
                           terms, conclusions));
    writer.define("ALL_PASSES", std::string_view(fmt::to_string(fmt::join(calls, ", "))));
  }

  void define_writes(KernelWriter& writer) const {
    std::string members = "  char none;\n";
    std::string values;
    std::string stores;
    if (const std::optional<Region>& pass = passes_.points) {
      VectorCode code = code_for(writer, *pass);
      members = result_members(*pass, true, vector_);
      values = code.assign("compute", result_assignments(*pass, true, "results->"));
      stores = result_stores(code, *pass, true, "results->");
    }
    const std::string rows =
        passes_.rows ? code_for(writer, *passes_.rows).with_stores("finish_row", {}, true, "true") : "";
    writer.add(fmt::format(R"(
typedef struct {{
{}}} Results;
INLINE void compute(Args args, index_t row, index_t column, const Statistics* statistics, Results* results) {{
{}}}
INLINE void store(Args args, index_t row, index_t column, const Results* results) {{
{}}}
INLINE void finish_row(Args args, index_t row, const Statistics* statistics) {{
{}}}
)",
                           members, values, stores, rows));
  }

  /// What a block can count on of its unit's L1.
  static constexpr double kUnitCacheBytes = 160 << 10;

  const Problem& problem_;
  const Region& region_;
  RowLayout layout_;
  int64_t vector_;
  Passes passes_;
  double bytes_;
  int64_t most_reductions_ = 0;
  // Of all passes together, and of the one with most.
  double step_instructions_ = 0;
  int64_t loads_ = 0;
  int64_t most_loads_ = 0;
  double read_bytes_ = 0;
  double most_read_bytes_ = 0;
  double written_bytes_ = 0;  ///< At one point.
};

}  // namespace

void offer_columns(const Problem& problem, Families& families) {
  // A pass names the kind of each reduction in two bits, and moments take two reductions.
  constexpr size_t kMostReductions = 8;
  const Region& region = problem.region;
  if (!has_dependent_reductions(region) || region.reductions.size() > kMostReductions ||
      count_reductions(region, ValueType::integer) > 0) {
    return;
  }
  if (const RowLayout layout(region); !layout.along_memory && layout.widest_vector > 1)
    families.push_back(std::make_unique<Columns>(problem));
}

}  // namespace kernmill::compiler
