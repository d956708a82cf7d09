// The family of kernels/scan.cl.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/family.hpp"
#include "compiler/families/team.hpp"
#include "compiler/families/vector_code.hpp"

namespace kernmill::compiler {
namespace {

class Scan final : public Family {
 public:
  explicit Scan(const Problem& problem)
      : problem_(problem),
        region_(problem.region),
        sum_(region_.reductions.front()),
        dtype_(widest_dtype(sum_.type())),
        layout_(region_),
        sweep_{region_,
               {"column", region_.reduced},
               {"row", region_.kept},
               layout_.along_memory ? layout_.widest_vector : 1},
        instructions_(sweep_.instructions(region_.terms()) + sweep_.instructions(region_.written(false))),
        read_bytes_(region_.read_bytes(region_.terms())),
        bytes_(region_.bytes()) {}

  std::string_view name() const override { return "scan"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 64, 512);
    // A CPU's work-items run one after another, so lanes would only add barriers.
    return {{"threads", threads},
            {"lanes", powers_of_two(1, problem_.model.is_cpu() ? 1 : threads.back())},
            {"splits", {1, 2, 4, 8, 16, 44, 132, 264, 528}, true}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const int64_t splits = knobs["splits"];
    if (splits > 1 && region_.rows().high() > problem_.scratch_allowance() / (splits * size_of(dtype_)))
      return "the segments' totals need too much scratch";
    const Team layout = team(knobs);
    const auto steps = static_cast<double>(layout.steps.value());
    const double doublings = std::log2(static_cast<double>(layout.lanes));
    const double load_cycles =
        layout.load_cycles(static_cast<double>(layout_.element_bytes * sweep_.width), layout_.far_bytes);
    ResourceUsage usage{
        .blocks = blocks(knobs).value(),
        .threads = layout.threads,
        .shared_bytes = layout.shared_bytes(size_of(dtype_) / 2),
        .instructions =
            30 + static_cast<double>(3 * splits) +
            (steps * (20 + instructions_ + static_cast<double>(3 * sweep_.width) + (10 * doublings))),
        .round_trips = steps * (1 + (doublings / 8)),
        .l1_cycles = steps * static_cast<double>(layout.threads) / 32 * 2 * (load_cycles + doublings),
        .memory_bytes = bytes_};
    if (usage.shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";
    const double time_us = problem_.model.time_us(usage);
    usage.memory_bytes = read_bytes_;
    return time_us + (splits > 1 ? problem_.model.time_us(usage) : 0);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    if (knobs["splits"] > 1) {
      candidate.buffers.push_back(scratch_buffer(totals(knobs)));
      candidate.steps.push_back(launch(knobs, true));
    }
    candidate.steps.push_back(launch(knobs, false));
  }

 private:
  Memory totals(const KnobValues& knobs) const {
    return problem_.scratch("partial sums", dtype_, Size::varying(knobs["splits"]) * region_.rows());
  }

  Team team(const KnobValues& knobs) const {
    Team layout{knobs["threads"], knobs["lanes"], layout_.along_memory};
    layout.cover(ceil_div(ceil_div(region_.row_length(), sweep_.width), splits_size(knobs["splits"])));
    return layout;
  }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(region_.rows(), knobs["threads"] / knobs["lanes"]) * knobs["splits"];
  }

  Step launch(const KnobValues& knobs, bool only_totals) const {
    const Team layout = team(knobs);
    const int64_t splits = knobs["splits"];
    KernelWriter writer(problem_, layout.steps * (splits * layout.lanes * sweep_.width));
    const std::string_view type = KernelWriter::storage_type(dtype_);
    VectorCode code(writer, sweep_);
    const std::string terms = code.assign("compute", {{"terms[i]", sum_.term}});
    writer.add(fmt::format(
        "INLINE void compute(Args args, index_t row, index_t column, {}* terms) {{\n{}}}\n", type, terms));
    if (!only_totals) {
      code.give(Expression::reduced(0, sum_.type()), "sums[i]");
      const std::string stores = code.with_stores("finish", {}, false, "true");
      writer.add(
          fmt::format("INLINE void finish(Args args, index_t row, index_t column, const {}* sums) {{\n{}}}\n",
                      type, stores));
    }
    if (splits > 1)
      writer.define("PARTIAL", only_totals ? writer.write(totals(knobs)) : writer.read(totals(knobs)));
    layout.define(writer);
    writer.define("ROWS", region_.rows());
    writer.define("LENGTH", region_.row_length());
    writer.define("VECTOR", sweep_.width);
    writer.define("REVERSE", sum_.kind == Reduction::Kind::suffix_sum ? 1 : 0);
    writer.define("TOTALS", only_totals ? 1 : 0);
    writer.define("WHOLES", sum_.type() == ValueType::integer ? 1 : 0);
    return std::move(writer).finish("scan.cl", blocks(knobs), layout.threads);
  }

  const Problem& problem_;
  const Region& region_;
  const Reduction& sum_;
  DType dtype_;
  RowLayout layout_;
  Sweep sweep_;
  double instructions_;
  double read_bytes_;
  double bytes_;
};

}  // namespace

void offer_scans(const Problem& problem, Families& families) {
  const std::vector<Reduction>& reductions = problem.region.reductions;
  if (!reductions.empty() && reductions.front().kind >= Reduction::Kind::prefix_sum)
    families.push_back(std::make_unique<Scan>(problem));
}

}  // namespace kernmill::compiler
