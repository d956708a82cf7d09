#include "compiler/families/rows_code.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/operation_code.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {
namespace {

void give_statistics(VectorCode& code, const Region& region) {
  for (size_t slot = 0; slot < region.reductions.size() * Reduction::kSlots; ++slot) {
    const ValueType type = region.reductions[slot / Reduction::kSlots].type();
    code.give(Expression::reduced(slot, type),
              fmt::format("statistics->{}[{}]", type == ValueType::real ? "real" : "whole", slot), true);
  }
}

/// The terms of reduction `r`, for those of one type.
void define_terms(KernelWriter& writer, VectorCode& code, const Region& region, ValueType type,
                  std::string_view suffix) {
  const bool is_real = type == ValueType::real;
  const std::string name = fmt::format("terms{}{}", suffix, is_real ? "" : "_whole");
  std::string cases;
  for (size_t r = 0; r < region.reductions.size(); ++r) {
    if (region.reductions[r].type() != type) continue;
    cases +=
        fmt::format("  if (r == {}) {{\n{}  }}\n", r,
                    code.assign(fmt::format("{}{}", name, r), {{"terms[i]", region.reductions[r].term}}));
  }
  writer.add(
      fmt::format("INLINE void {}(Args args, int r, index_t row, index_t column, const Held{}* held,\n"
                  "    const Statistics* statistics, {}* terms) {{\n{}}}\n",
                  name, suffix, is_real ? "float" : "int64", cases));
}

void define_points(KernelWriter& writer, const Sweep& sweep, std::string_view suffix) {
  const Region& region = sweep.region;
  VectorCode code(writer, sweep);
  std::string members;
  std::vector<VectorCode::Assignment> fetched;
  for (const Expression& load : held_loads(region)) {
    members += fmt::format("  {} in{}[{}];\n", type_code(load), fetched.size(), sweep.width);
    fetched.push_back({fmt::format("held->in{}[i]", fetched.size()), load});
  }
  const std::string fetch = code.assign(fmt::format("fetch{}", suffix), fetched);
  writer.add(
      fmt::format("typedef struct {{\n{0}}} Held{1};\n"
                  "INLINE void fetch{1}(Args args, index_t row, index_t column, Held{1}* held) {{\n{2}}}\n",
                  members.empty() ? "  char none;\n" : members, suffix, fetch));

  for (const auto& [target, load] : fetched) code.give(load, target);
  give_statistics(code, region);
  define_terms(writer, code, region, ValueType::real, suffix);
  if (count_reductions(region, ValueType::integer) > 0)
    define_terms(writer, code, region, ValueType::integer, suffix);
  if (!suffix.empty() && !sweep.is_trimmed) return;
  const std::string finish = code.with_stores(fmt::format("finish{}", suffix), {}, false, "wanted");
  writer.add(
      fmt::format("INLINE void finish{0}(Args args, index_t row, index_t column, const Held{0}* held,\n"
                  "    const Statistics* statistics, bool wanted) {{\n{1}}}\n",
                  suffix, finish));
}

std::string measure_call(const Region& region, size_t r) {
  const Reduction& reduction = region.reductions[r];
  if (reduction.kind == Reduction::Kind::softmax)
    return fmt::format("measure_softmax(args, &row, {}, exchange)", r);
  if (reduction.kind == Reduction::Kind::moments) {
    // A later reduction may add up what one result of 16 bits would not show.
    const bool shows_residual = r + 1 < region.reductions.size() ||
                                std::ranges::any_of(region.writes, [](const Region::Write& write) {
                                  return write.access.memory.element_bytes() != 2;
                                });
    return fmt::format("measure_moments(args, &row, {}, {}, exchange)", r, shows_residual);
  }
  return fmt::format("measure{0}(args, &row, {1}, {2}, exchange{0})",
                     reduction.type() == ValueType::real ? "" : "_whole", r, kind_code(reduction.kind));
}

}  // namespace

Expressions held_loads(const Region& region) {
  Expressions loads = loads_in(region.terms());
  std::erase_if(loads, [&](const Expression& load) {
    return (region.loops_of(load) & bits_of(region.reduced)) == 0 || uses_reduction(load);
  });
  return loads;
}

void define_rows(KernelWriter& writer, const Sweep& sweep) {
  const Region& region = sweep.region;
  const size_t slots = region.reductions.size() * Reduction::kSlots;
  const size_t wholes = count_reductions(region, ValueType::integer);
  writer.define("REDUCTIONS", static_cast<int64_t>(region.reductions.size()));
  writer.define("WHOLES", static_cast<int64_t>(wholes));
  writer.add(fmt::format("typedef struct {{\n  float real[{}];\n  int64 whole[{}];\n}} Statistics;\n", slots,
                         wholes > 0 ? slots : 1));
  define_points(writer, sweep, "");
  define_points(writer, {region, sweep.along, sweep.across, 1, sweep.is_trimmed}, "_one");

  VectorCode code(writer, {region, sweep.across});
  give_statistics(code, region);
  const std::string body = code.with_stores("finish_row", {}, true, "true");
  writer.add(fmt::format(
      "INLINE void finish_row(Args args, index_t row, const Statistics* statistics) {{\n{}}}\n", body));

  std::string calls;
  for (size_t r = 0; r < region.reductions.size(); ++r)
    calls += (r == 0 ? "" : ", ") + measure_call(region, r);
  writer.define("MEASURE_ALL", std::string_view(calls));
}

}  // namespace kernmill::compiler
