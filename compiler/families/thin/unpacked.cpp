// A layer's product as a plain GEMM, after a launch for each operand that has to be computed. With many rows
// that is fastest, since each weight is then unpacked only once.

#include <algorithm>
#include <list>

#include <fmt/core.h>

#include "compiler/families/best_guess.hpp"
#include "compiler/families/thin/layer.hpp"

namespace kernmill::compiler {
namespace {

/// Writes one operand to scratch. It runs in every call: weights that were kept unpacked would take the
/// memory that quantising them has saved.
class OperandLaunch {
 public:
  explicit OperandLaunch(Problem problem) : problem_(std::move(problem)), launch_(families_for(problem_)) {}
  OperandLaunch(const OperandLaunch&) = delete;
  OperandLaunch& operator=(const OperandLaunch&) = delete;

  Estimate estimate() const {
    if (memory().elements.high() > problem_.scratch_allowance() / memory().element_bytes())
      return "the operand needs too much scratch";
    return launch_.estimate();
  }

  void emit(Candidate& candidate) const {
    candidate.buffers.push_back(scratch_buffer(memory()));
    launch_.emit(candidate);
  }

 private:
  static Families families_for(const Problem& problem) {
    Families families;
    for (const auto offer : {offer_maps, offer_piecewise, offer_rows}) offer(problem, families);
    return families;
  }

  const Memory& memory() const { return problem_.region.writes.front().access.memory; }

  Problem problem_;
  BestGuess launch_;
};

/// The launches for the operands, and the GEMM that is left.
class Unpacking {
 public:
  Unpacking(const Problem& whole, const LayerProduct& product) : whole_(whole), gemm_(whole) {
    Region& region = gemm_.region = without_statistics(whole.region);
    region.reduced = {region.extents.size()};
    region.extents.push_back(whole.region.row_length());
    const DType dtype = float_holding(product.x);
    const Expression w =
        operand("unpacked weights", product.w, float_holding(product.w, dtype), product.rows);
    const Expression x = operand("activations", product.x, dtype, product.columns);
    region.reductions.front().term = x * w;
    region.gemm = {x.source(), w.source()};
  }

  const Problem& gemm() const { return gemm_; }
  const std::list<OperandLaunch>& launches() const { return launches_; }

 private:
  /// Gives the GEMM's load of it. It does not move along the loops `idle`.
  Expression operand(std::string_view name, const Expression& value, DType dtype, const Loops& idle) {
    const Access* plain = read_along_k(whole_.region, value);
    Access read = plain != nullptr ? *plain : written_out(name, value, dtype, idle);
    const Loops& k = whole_.region.reduced;
    const Size step = read.address.step(k.back());
    read.address.steps.resize(gemm_.region.extents.size());
    for (const size_t loop : k) read.address.steps[loop] = 0;
    read.address.steps.back() = step;
    const DType held = gemm_.region.reads.emplace_back(std::move(read)).memory.dtype;
    return Expression::load(gemm_.region.reads.size() - 1, held, {});
  }

  Access written_out(std::string_view name, const Expression& value, DType dtype, const Loops& idle) {
    Problem problem = whole_;
    Region& region = problem.region;
    std::erase_if(region.kept, [&](size_t loop) { return std::ranges::count(idle, loop) > 0; });
    region.reductions.pop_back();
    const bool has_statistics = uses_reduction(value);
    const Loops order = memory_order(region, value, has_statistics);
    if (!has_statistics) region = {.extents = region.extents, .kept = order, .reads = region.reads};

    Access access = dense_access(region, order, whole_.scratch(name, dtype, region.extent_of(order)));
    region.writes = {{access, value, !has_statistics}};
    launches_.emplace_back(std::move(problem));
    return access;
  }

  /// K goes last, unless the source runs across it: a GEMM takes either, and a transpose costs more.
  static Loops memory_order(const Region& region, const Expression& value, bool has_statistics) {
    const Access* source = region.largest_read(std::span(&value, 1));
    const bool runs_across = source != nullptr && !has_statistics && !region.kept.empty() &&
                             source->address.step(region.kept.back()).is(1);
    Loops order = region.kept;
    order.insert(runs_across ? order.begin() : order.end(), region.reduced.begin(), region.reduced.end());
    return order;
  }

  const Problem& whole_;
  Problem gemm_;
  std::list<OperandLaunch> launches_;
};

class Unpacked final : public Family {
 public:
  Unpacked(std::shared_ptr<const Unpacking> unpacking, std::unique_ptr<Family> gemm)
      : unpacking_(std::move(unpacking)),
        gemm_(std::move(gemm)),
        name_(fmt::format("unpacked_{}", gemm_->name())) {}

  std::string_view name() const override { return name_; }
  std::vector<Knob> knobs() const override { return gemm_->knobs(); }
  bool is_promising(const KnobValues& knobs) const override { return gemm_->is_promising(knobs); }
  double build_seconds(const KnobValues& knobs) const override { return gemm_->build_seconds(knobs); }

  Estimate estimate(const KnobValues& knobs) const override {
    Estimate total = gemm_->estimate(knobs);
    for (const OperandLaunch& launch : unpacking_->launches()) total = launch.estimate() + total;
    return total;
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    for (const OperandLaunch& launch : unpacking_->launches()) launch.emit(candidate);
    gemm_->emit(knobs, candidate);
  }

 private:
  std::shared_ptr<const Unpacking> unpacking_;
  std::unique_ptr<Family> gemm_;
  std::string name_;
};

}  // namespace

void offer_unpacked(const Problem& problem, const LayerProduct& product, Families& families) {
  const auto unpacking = std::make_shared<const Unpacking>(problem, product);
  Families gemms;
  offer_contractions(unpacking->gemm(), gemms);
  for (auto& gemm : gemms) families.push_back(std::make_unique<Unpacked>(unpacking, std::move(gemm)));
}

}  // namespace kernmill::compiler
