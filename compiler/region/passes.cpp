#include "compiler/region/passes.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

using Kind = Reduction::Kind;

/// The mean of such a share of a row lies within 4 standard deviations of the whole row's, whatever its
/// values. So a variance around it loses at most 4 bits.
constexpr int64_t kSampledShare = 16;

bool has_only_first_moments(const Region& region) {
  return std::ranges::all_of(region.reductions, [](const Reduction& reduction) {
    return reduction.kind == Kind::moments && !uses_reduction(reduction.term);
  });
}

class PassBuilder {
 public:
  PassBuilder(const Region& region, const std::function<Memory(DType)>& scratch, Launches launches)
      : region_(region),
        scratch_(scratch),
        launches_(launches),
        samples_(launches == Launches::each_pass && has_only_first_moments(region)),
        reads_(region.reads),
        count_(Expression(region.row_length()).as(ValueType::real)) {}

  Passes build() && {
    for (size_t r = 0; r < region_.reductions.size(); ++r) {
      const Expressions results =
          take_apart(region_.reductions[r].kind, with_statistics(region_.reductions[r].term));
      for (size_t k = 0; k < results.size(); ++k) results_.emplace((r * Reduction::kSlots) + k, results[k]);
    }
    passes_.points = writing(false);
    if (passes_.points) hoist_row_values(*passes_.points);
    passes_.rows = writing(true);
    if (passes_.rows && launches_ == Launches::each_pass) {
      for (const Region::Write& write : passes_.rows->writes)
        passes_.reducing.back().writes.push_back({write.access, in_last_pass(write.value)});
      passes_.rows.reset();
    }
    for (Region& pass : passes_.reducing) pass.reads = reads_;
    return std::move(passes_);
  }

 private:
  /// The value with a load in place of each result of a reduction.
  Expression with_statistics(const Expression& value) const {
    return rewritten(value, [&](const Expression& node, Expressions operands) {
      return node.op() == Op::reduced ? results_.at(node.source()) : node.with_operands(std::move(operands));
    });
  }

  /// The first pass after all that write what the term reads.
  size_t pass_for(const Expression& term) {
    size_t pass = 0;
    for (const Expression& load : loads_in(std::span(&term, 1))) {
      if (const auto source = sources_.find(load.source()); source != sources_.end())
        pass = std::max(pass, source->second.pass + 1);
    }
    if (pass == passes_.reducing.size())
      passes_.reducing.push_back({region_.extents, region_.kept, region_.reduced});
    return pass;
  }

  /// Its result can be used within that pass only.
  Expression reduce(size_t pass, Kind kind, const Expression& term) {
    std::vector<Reduction>& reductions = passes_.reducing[pass].reductions;
    reductions.push_back({kind, term});
    return Expression::reduced((reductions.size() - 1) * Reduction::kSlots, term.type());
  }

  /// Has the pass write a value for each row, and gives its load.
  Expression hand_on(size_t pass, const Expression& value) {
    const Memory memory = passes_.statistics.emplace_back(scratch_(widest_dtype(value.type())));
    const Access& access = reads_.emplace_back(dense_access(region_, region_.kept, memory));
    passes_.reducing[pass].writes.push_back({access, value});
    sources_.emplace(reads_.size() - 1, Source{pass, value});
    return Expression::load(reads_.size() - 1, memory.dtype, {});
  }

  Expression statistic(Kind kind, const Expression& term) {
    const size_t pass = pass_for(term);
    return hand_on(pass, reduce(pass, kind, term));
  }

  Expressions take_apart(Kind kind, const Expression& term) {
    if (kind == Kind::softmax) {
      const Expression largest = statistic(Kind::max, term);
      return {largest, statistic(Kind::sum, call(Op::quick_exp, term - largest))};
    }
    if (kind != Kind::moments) return {statistic(kind, term)};
    // The mean of the deviations mends the first mean, so equal values give exactly 0.
    const Expression centre = centre_of(term);
    const Expression scale = scale_of_deviations(centre);
    const Expression deviation = (term - centre) * scale;
    const size_t pass = pass_for(deviation);
    const Expression residual = reduce(pass, Kind::sum, deviation) / count_;
    const Expression squares = reduce(pass, Kind::sum, deviation * deviation) / count_;
    return {centre, hand_on(pass, residual / scale),
            hand_on(pass, call(Op::relu, squares - residual * residual) / scale / scale)};
  }

  /// It is finite, so that the residual alone says if the mean is not.
  Expression centre_of(const Expression& term) {
    const size_t pass = pass_for(term);
    Region& first = passes_.reducing[pass];
    if (samples_) {
      const size_t slowest = region_.reduced.front();
      const Size share = ceil_div(region_.extents[slowest], kSampledShare);
      first.extents[slowest] = share.is(1) ? 2 : share;
    }
    const Expression mean =
        reduce(pass, Kind::sum, term * (1.0 / Expression(first.row_length()).as(ValueType::real)));
    return hand_on(pass, where(call(Op::abs, mean) < HUGE_VAL, mean, 0.0));
  }

  std::optional<Region> writing(bool per_row) const {
    Region pass{region_.extents, region_.kept, {}, reads_};
    if (!per_row) pass.kept.insert(pass.kept.end(), region_.reduced.begin(), region_.reduced.end());
    for (const Region::Write& write : region_.writes) {
      if (write.per_row == per_row) pass.writes.push_back({write.access, with_statistics(write.value)});
    }
    if (pass.writes.empty()) return std::nullopt;
    sort_by_steps(pass.kept, pass.writes.front().access.address);
    return pass;
  }

  /// A value of the statistics, as the last pass has it before it stores its own.
  Expression in_last_pass(const Expression& value) const {
    return rewritten(value, [&](const Expression& node, Expressions operands) {
      const auto known = node.op() == Op::load ? sources_.find(node.source()) : sources_.end();
      const bool is_own = known != sources_.end() && known->second.pass + 1 == passes_.reducing.size();
      return is_own ? known->second.value : node.with_operands(std::move(operands));
    });
  }

  /// What a whole row shares, such as the root of its variance, becomes one more statistic.
  void hoist_row_values(Region& points) {
    const auto is_shared = [&](const Expression& value) {
      return (points.loops_of(value) & bits_of(region_.reduced)) == 0;
    };
    std::map<uint64_t, Expression> hoisted;
    for (const Expression& node : nodes_of(points.written(true))) {
      for (const Expression& operand : is_shared(node) ? Expressions() : node.operands()) {
        // Within one launch statistics are in registers, so there it pays for a scale's load too.
        const bool pays =
            operand.op() < Op::constant ||
            (launches_ == Launches::one && operand.op() == Op::load && !sources_.contains(operand.source()));
        if (pays && operand.type() == ValueType::real && is_shared(operand) &&
            !hoisted.contains(operand.id()))
          hoisted.emplace(operand.id(), hand_on(passes_.reducing.size() - 1, in_last_pass(operand)));
      }
    }
    for (Region::Write& write : points.writes) {
      write.value = rewritten(write.value, [&](const Expression& node, Expressions operands) {
        const auto known = hoisted.find(node.id());
        return known != hoisted.end() ? known->second : node.with_operands(std::move(operands));
      });
    }
    points.reads = reads_;
  }

  struct Source {
    size_t pass;
    Expression value;  ///< Within that pass.
  };

  const Region& region_;
  const std::function<Memory(DType)>& scratch_;
  Launches launches_;
  bool samples_;
  std::vector<Access> reads_;
  Expression count_;
  Passes passes_;
  std::map<size_t, Expression> results_;  ///< By the region's slots.
  std::map<size_t, Source> sources_;      ///< Of each statistic, by its read.
};

}  // namespace

Expression scale_of_deviations(const Expression& centre) {
  return where(call(Op::abs, centre) < 0x1p60, 1.0, 0x1p-60);
}

Passes passes_of(const Region& region, const std::function<Memory(DType)>& scratch, Launches launches) {
  return PassBuilder(region, scratch, launches).build();
}

}  // namespace kernmill::compiler
