#include "compiler/families/contraction/column_sums.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "compiler/families/operation_code.hpp"
#include "compiler/region/passes.hpp"
#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

using Kind = Reduction::Kind;

Problem following(Problem product, Region region) {
  product.region = std::move(region);
  product.scratch_prefix += "columns' ";
  product.column_sums = nullptr;
  return product;
}

Families reducing(const Problem& problem) {
  Families families;
  for (const auto offer : {offer_reductions, offer_rows, offer_columns, offer_multipass})
    offer(problem, families);
  return families;
}

size_t write_of(const Region& region, const Memory& memory) {
  const auto buffer_of = [](const Region::Write& write) { return write.access.memory.buffer; };
  return std::ranges::find(region.writes, memory.buffer, buffer_of) - region.writes.begin();
}

}  // namespace

class ColumnSums::Summed final : public Family {
 public:
  Summed(const ColumnSums& sums, std::unique_ptr<Family> family) : sums_(sums), family_(std::move(family)) {}

  std::string_view name() const override { return family_->name(); }
  std::vector<Knob> knobs() const override { return family_->knobs(); }
  bool is_promising(const KnobValues& knobs) const override { return family_->is_promising(knobs); }
  double build_seconds(const KnobValues& knobs) const override { return family_->build_seconds(knobs); }

  Estimate estimate(const KnobValues& knobs) const override {
    return family_->estimate(knobs) + last_launch(knobs).estimate();
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    family_->emit(knobs, candidate);
    if (family_->sums_columns(knobs))
      std::ranges::transform(sums_.partials_, std::back_inserter(candidate.buffers), scratch_buffer);
    last_launch(knobs).emit(candidate);
  }

 private:
  const BestGuess& last_launch(const KnobValues& knobs) const {
    return family_->sums_columns(knobs) ? sums_.combining_launch_ : sums_.whole_launch_;
  }

  const ColumnSums& sums_;
  std::unique_ptr<Family> family_;
};

ColumnSums::ColumnSums(const Problem& product, const Region& sums)
    : rows_(sums.row_length()),
      columns_(sums.rows()),
      has_moments_(std::ranges::count(sums.reductions, Kind::moments, &Reduction::kind) > 0),
      summed_(sums.reads[sums.reductions.front().term.source()].memory),
      write_(write_of(product.region, summed_)),
      is_dense_(is_dense(product.region, product.region.kept, product.region.writes.at(write_).access)),
      partials_(partials_for(product)),
      whole_(following(product, sums)),
      combining_(following(product, combining(sums))),
      whole_launch_(reducing(whole_)),
      combining_launch_(reducing(combining_)),
      fits_scratch_(4 * std::ssize(partials_) * partials_[0].elements.high() <= product.scratch_allowance()) {
}

std::vector<Memory> ColumnSums::partials_for(const Problem& product) const {
  const Size elements = ceil_div(rows_, kRows) * columns_;
  std::vector partials{product.scratch("sums of runs", DType::float32, elements)};
  if (has_moments_) partials.push_back(product.scratch("squares of runs", DType::float32, elements));
  return partials;
}

Region ColumnSums::combining(Region sums) const {
  const size_t loop = sums.extents.size();
  const Size runs = sums.extents.emplace_back(ceil_div(rows_, kRows));
  sums.reduced = {loop};
  Loops order = sums.kept;
  order.insert(order.begin(), loop);
  Expressions loads;
  for (const Memory& memory : partials_) {
    loads.push_back(Expression::load(sums.reads.size(), memory.dtype, {}));
    sums.reads.push_back(dense_access(sums, order, memory));
  }

  const std::vector<Reduction> wanted = std::exchange(sums.reductions, {});
  const auto sum_of = [&](const Expression& term) {
    sums.reductions.push_back({Kind::sum, term});
    return Expression::reduced((sums.reductions.size() - 1) * Reduction::kSlots, ValueType::real);
  };
  const Expression total = sum_of(loads[0]);
  Expressions moments;
  if (has_moments_) {
    const Expression all = Expression(rows_).as(ValueType::real);
    const Expression count =
        call(Op::min, Expression(rows_) - Expression::index(loop, runs) * kRows, kRows).as(ValueType::real);
    // It is finite, so that the correction alone says if the mean is not.
    const Expression centre = where(call(Op::abs, total) < HUGE_VAL, total / all, 0.0);
    const Expression scale = scale_of_deviations(centre);
    const Expression deviations = (loads[0] - count * centre) * scale;
    const Expression correction = sum_of(deviations) / all;
    const Expression squares = sum_of(loads[1] * scale * scale + deviations * deviations / count) / all;
    moments = {centre, correction / scale, call(Op::relu, squares - correction * correction) / scale / scale};
  }
  for (Region::Write& write : sums.writes) {
    write.value = rewritten(write.value, [&](const Expression& node, Expressions operands) {
      if (node.op() != Op::reduced) return node.with_operands(std::move(operands));
      const bool is_sum = wanted[node.source() / Reduction::kSlots].kind == Kind::sum;
      return is_sum ? total : moments[node.source() % Reduction::kSlots];
    });
  }
  return sums;
}

bool ColumnSums::suits(const Contraction& contraction, int64_t vector) const {
  const auto skips_columns = [&](const Contraction::Loop& loop) {
    return loop.extent.is(1) || loop.out.offset.high() >= columns_.high();
  };
  // A warp of narrower vectors would take too few rows at a time.
  return vector >= 4 && is_dense_ && fits_scratch_ && contraction.phases() == 1 &&
         extent_of(contraction.rows) == rows_ && std::ranges::all_of(contraction.rows, skips_columns) &&
         std::holds_alternative<double>(combining_launch_.estimate());
}

void ColumnSums::define(KernelWriter& writer) const {
  ConfigStruct& config = writer.config().nested("Sums");
  config.add_int("rows", kRows);
  config.add_bool("has_moments", has_moments_);
  config.add_size("columns", writer.code(columns_));
  config.add_function({"float*", "sums", "Args args", writer.write(partials_.front())});
  if (has_moments_) config.add_function({"float*", "squares", "Args args", writer.write(partials_.back())});

  std::string term = fmt::format("results.value{}[i]", write_);
  if (summed_.dtype != DType::float32)
    term =
        operation_code(writer, Expression::reduced(0, ValueType::real).cast(summed_.dtype), std::array{term});
  config.add_function({"float", "term", "const ::Results& results, int i", term});
}

std::unique_ptr<Family> ColumnSums::after(std::unique_ptr<Family> family) const {
  return std::make_unique<Summed>(*this, std::move(family));
}

}  // namespace kernmill::compiler
