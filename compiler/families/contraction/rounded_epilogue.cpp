#include "compiler/families/contraction/rounded_epilogue.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "compiler/families/operation_code.hpp"
#include "compiler/families/transposed_sum.hpp"
#include "compiler/families/vector_code.hpp"
#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

/// The code before the rounding is repeated for each of a thread's accumulators.
constexpr double kMostInstructions = 24;

Expression sum() { return Expression::reduced(0, ValueType::real); }

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

struct Rounding {
  Expression value;
  DType dtype;

  bool is(const Expression& node) const { return node.id() == value.cast(dtype).id(); }
  bool is(const Region::Write& write) const {
    return write.value.id() == value.id() && write.access.memory.dtype == dtype;
  }
};

/// The earliest, by a cast or else by a store.
std::optional<Rounding> first_rounding(const Region& region) {
  for (const Expression& node : nodes_of(region.written(true))) {
    if (node.op() == Op::cast && is_half(node.dtype()) && uses_reduction(node))
      return Rounding{node.operands()[0], node.dtype()};
  }
  for (const Region::Write& write : region.writes) {
    if (is_half(write.access.memory.dtype) && uses_reduction(write.value))
      return Rounding{write.value, write.access.memory.dtype};
  }
  return std::nullopt;
}

/// The writes with the rounded value as their sum. Empty if one needs the sum as it was.
std::optional<std::vector<Region::Write>> writes_after(const Region& region, const Rounding& rounding) {
  const auto is_rounded = [&](const Expression& node) { return rounding.is(node); };
  std::vector<Region::Write> writes = region.writes;
  for (Region::Write& write : writes) {
    if (rounding.is(write)) {
      write.value = sum();
      continue;
    }
    if (std::ranges::count(nodes_of(std::span(&write.value, 1), is_rounded), Op::reduced, &Expression::op) >
        0)
      return std::nullopt;
    write.value = rewritten(write.value, [&](const Expression& node, Expressions operands) {
      return is_rounded(node) ? sum() : node.with_operands(std::move(operands));
    });
  }
  return writes;
}

double instructions_of(const Expression& value) {
  double total = 0;
  for (const Expression& node : nodes_of(value)) total += node.op() == Op::load ? 0 : instruction_count(node);
  return total;
}

bool has_only_column_operand(const ContractionProblem& posed, const Expression& value) {
  if (std::ranges::count(nodes_of(value), Op::index, &Expression::op) > 0) return false;
  const Expressions loads = loads_in(std::span(&value, 1));
  if (loads.empty()) return true;
  const Region& region = posed.problem.region;
  const Contraction::Loops& columns = posed.contraction.columns;
  return loads.size() == 1 && loads[0].type() == ValueType::real && !columns.empty() &&
         columns.back().out.offset.is(1) && columns.back().extent == region.extents[region.kept.back()] &&
         (region.loops_of(loads[0]) & ~bits_of({region.kept.back()})) == 0;
}

/// For the large tensors that the writes read along the result's rows.
void define_prefetch(KernelWriter& writer, ConfigStruct& rounding, const Sweep& sweep) {
  constexpr int64_t kLineBytes = 128;
  const Region& region = sweep.region;
  std::vector<std::string> calls;
  int64_t line = kLineBytes;
  for (const Expression& load : loads_in(region.written(true))) {
    const Access& read = region.reads[load.source()];
    if (!read.is_plain() || !read.address.step(region.kept.back()).is(1) ||
        region.loops_of(load) != bits_of(region.kept))
      continue;
    line = std::min(line, kLineBytes / read.memory.element_bytes());
    const std::string from = writer.read(read.memory);
    const std::string first = writer.code(read.address.offset);
    calls.push_back(fmt::format("prefetch_line({} + {} + {})", from, first,
                                offset_code(writer, sweep.axes(read.address, sweep.along), "at")));
  }
  rounding.add_int("line", calls.empty() ? 0 : line);
  if (!calls.empty())
    rounding.add_function(
        {"void", "prefetch", "Args args, index_t at", fmt::to_string(fmt::join(calls, ", "))});
}

}  // namespace

std::unique_ptr<RoundedEpilogue> RoundedEpilogue::of(const ContractionProblem& posed) {
  const Region& region = posed.problem.region;
  // A transposed sum is mended from its float32 value.
  if (region.kept.empty() || TransposedSum::of(region)) return nullptr;
  const std::optional<Rounding> rounding = first_rounding(region);
  if (!rounding || rounding->value.type() != ValueType::real ||
      instructions_of(rounding->value) > kMostInstructions ||
      !has_only_column_operand(posed, rounding->value)) {
    return nullptr;
  }
  std::optional<std::vector<Region::Write>> writes = writes_after(region, *rounding);
  if (!writes) return nullptr;
  return std::make_unique<RoundedEpilogue>(posed.problem, rounding->value, rounding->dtype,
                                           std::move(*writes));
}

RoundedEpilogue::RoundedEpilogue(Problem problem, Expression before, DType dtype,
                                 std::vector<Region::Write> writes)
    : after_(std::move(problem)),
      before_(std::move(before)),
      dtype_(dtype),
      instructions_(instructions_of(before_)) {
  after_.region.writes = std::move(writes);
}

bool RoundedEpilogue::is_last() const {
  const Region& region = after_.region;
  const Region::Write& write = region.writes.front();
  return region.writes.size() == 1 && Rounding{sum(), dtype_}.is(write) &&
         write.access.memory.alignment >= kFullAlignment && is_dense(region, region.kept, write.access);
}

void RoundedEpilogue::define(KernelWriter& writer, bool copies) const {
  const Sweep sweep = Epilogue(after_.region).sweep(1);
  const Expressions loads = loads_in(std::span(&before_, 1));
  ConfigStruct& rounding = writer.config().nested("Rounding");
  rounding.add_type("Element", dtype_ == DType::float16 ? "Float16" : "BFloat16");
  rounding.add_bool("has_operand", !loads.empty());
  rounding.add_bool("is_last", copies);
  if (copies) {
    rounding.add_function({"unsigned short*", "destination", "Args args",
                           writer.write(after_.region.writes.front().access.memory)});
  }
  define_prefetch(writer, rounding, sweep);

  const auto add_function = [&](VectorCode& code, const std::string& name, std::string parameters,
                                std::string_view arguments, const Expression& value) {
    const std::string body = code.assign("rounding_" + name, {{"value", value}});
    writer.add(fmt::format("INLINE float rounding_{}({}) {{\n  float value;\n{}  return value;\n}}\n", name,
                           parameters, body));
    rounding.add_function(
        {"float", name, std::move(parameters), fmt::format("rounding_{}({})", name, arguments)});
  };
  VectorCode before(writer, sweep);
  before.give(sum(), "sum");
  for (const Expression& load : loads) {
    VectorCode operand(writer, sweep);
    add_function(operand, "operand", "Args args, index_t at", "args, at", load);
    before.give(load, "operand");
  }
  add_function(before, "before", "Args args, float sum, float operand", "args, sum, operand", before_);
}

}  // namespace kernmill::compiler
