#include "compiler/families/epilogue.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace kernmill::compiler {

int64_t Epilogue::result_bytes() const {
  int64_t bytes = 0;
  for (const Region::Write& write : region_.writes)
    bytes += write.per_row ? write.access.memory.element_bytes() : 0;
  return bytes;
}

int64_t Epilogue::widest_vector() const {
  const auto has_bytes = [](const Region::Write& write) { return write.access.memory.element_bytes(); };
  return kFullAlignment / has_bytes(std::ranges::min(region_.writes, {}, has_bytes));
}

void Epilogue::define(KernelWriter& writer, int64_t width, std::string_view suffix,
                      const std::optional<Expression>& brought) const {
  VectorCode code(writer, sweep(width));
  if (brought) code.give(*brought, "values[i]");
  for (size_t r = 0; r < region_.reductions.size(); ++r) {
    const ValueType type = region_.reductions[r].type();
    code.give(Expression::reduced(r * Reduction::kSlots, type),
              fmt::format("{}[{} + i]", type == ValueType::real ? "values" : "wholes",
                          static_cast<int64_t>(position_in_type(region_, r)) * width));
  }
  const bool has_wholes = count_reductions(region_, ValueType::integer) > 0;
  const std::string mend = exact_sum_ ? fmt::format("  {}\n", exact_sum_->define(writer, width)) : "";
  const std::string body =
      code.assign(fmt::format("epilogue{}", suffix), result_assignments(region_, true, "results->"));
  const std::string stores = result_stores(code, region_, true, "results->");
  const std::string members = result_members(region_, true, width);
  writer.add(fmt::format(R"(
typedef struct {{
{members}}} Results{suffix};
INLINE void epilogue{suffix}(Args args, index_t at, float* values{wholes}, Results{suffix}* results) {{
{mend}{body}}}
INLINE void store{suffix}(Args args, index_t at, const Results{suffix}* results) {{
{stores}}}
INLINE void finish{suffix}(Args args, index_t at, float* values{wholes}) {{
  Results{suffix} results;
  epilogue{suffix}(args, at, values{passed}, &results);
  store{suffix}(args, at, &results);
}}
)",
                         fmt::arg("members", members.empty() ? "  char none;\n" : members),
                         fmt::arg("suffix", suffix),
                         fmt::arg("wholes", has_wholes ? ", const int64* wholes" : ""),
                         fmt::arg("passed", has_wholes ? ", wholes" : ""), fmt::arg("mend", mend),
                         fmt::arg("body", body), fmt::arg("stores", stores)));
}

size_t position_in_type(const Region& region, size_t reduction) {
  const std::span earlier = std::span(region.reductions).first(reduction);
  return std::ranges::count(earlier, region.reductions[reduction].type(), &Reduction::type);
}

size_t count_reductions(const Region& region, ValueType type) {
  return std::ranges::count(region.reductions, type, &Reduction::type);
}

}  // namespace kernmill::compiler
