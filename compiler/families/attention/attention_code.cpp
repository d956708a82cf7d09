#include "compiler/families/attention/attention_code.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include <fmt/format.h>

#include "compiler/families/operation_code.hpp"
#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

/// In the order of their enumerations.
constexpr std::array kLoops{"batch", "kv_head", "head",      "query",      "key",     "element",
                            "page",  "slot",    "last_head", "last_query", "last_key"};
constexpr std::array kOperands{"Q", "K", "V", "Y", "LSE", "DY"};
constexpr std::array kResults{"OUT", "LSE", "DQ", "DK", "DV"};

/// The most elements of a vector that one aligned instruction can move.
int64_t piece_of(const Access& access, int64_t count) {
  if (!access.address.step(Attention::element).is(1)) return 1;
  const int64_t widest = kFullAlignment / access.memory.element_bytes();
  int64_t aligned = widest_dividing(access.address.offset, std::min(widest, access.memory.widest_vector()));
  for (size_t loop = 0; loop < access.address.steps.size(); ++loop) {
    if (loop != Attention::element) aligned = widest_dividing(access.address.steps[loop], aligned);
  }
  return aligned == widest ? count : std::min(count, aligned);
}

/// Whether it reads 16-bit floats, of which each even key's shares an aligned word with the next key's.
bool has_keys_in_twos(const Access& read, const Attention& attention) {
  Affine others = read.address;
  if (!read.is_plain() || !others.step(Attention::key).is(1)) return false;
  others.steps[Attention::key] = others.offset;
  return is_float(read.memory.dtype) && read.memory.element_bytes() == 2 &&
         read.memory.widest_vector() >= 2 && attention.keys.multiple_of(2) &&
         std::ranges::all_of(others.steps, [](const Size& step) { return step.multiple_of(2); });
}

/// With a product in place of each division by a constant, which would take longer than the rest of a soft
/// cap.
Expression without_divisions(const Expression& value) {
  return rewritten(value, [](const Expression& node, Expressions operands) {
    if (node.op() != Op::divide || operands[1].op() != Op::constant)
      return node.with_operands(std::move(operands));
    const double divisor = static_cast<float>(operands[1].real());
    const bool is_ordinary = std::abs(divisor) >= 1e-30 && std::abs(divisor) <= 1e30;
    return is_ordinary ? operands[0] * (1 / divisor) : operands[0] / operands[1];
  });
}

}  // namespace

AttentionCode::AttentionCode(KernelWriter& writer, const Region& region, int64_t vector)
    : writer_(writer), region_(region), attention_(*region.attention), vector_(vector) {
  writer.define("SIZE", attention_.size);
  writer.define("VALUE_SIZE", attention_.value_size);
  writer.define("KV_HEADS", attention_.kv_heads);
  writer.define("GROUP", attention_.group);
  writer.define("ROWS", attention_.rows());
  writer.define("KEYS", attention_.keys);
  writer.define("VECTOR", vector);
  writer.add_file("attention/point.cl");
}

std::string AttentionCode::code_of(const Affine& affine) {
  std::string code = writer_.code(affine.offset);
  Size reach = std::max(affine.offset.high(), -affine.offset.low());
  for (size_t loop = 0; loop < affine.steps.size(); ++loop) {
    const Size& step = affine.steps[loop];
    if (step.is(0)) continue;
    code += fmt::format(" + at.{} * {}", kLoops.at(loop), writer_.code(step));
    reach = reach + Size(std::max(step.high(), -step.low())) * region_.extents[loop].high();
  }
  writer_.extend_reach(reach);
  return '(' + code + ')';
}

std::string AttentionCode::load_code(const Expression& load, const std::vector<std::string>& indices,
                                     std::string_view name) {
  const Access& read = region_.reads[load.source()];
  std::string offset = code_of(read.address);
  if (in_twos_ && has_keys_in_twos(read, attention_)) {
    Affine row = read.address;
    row.steps[Attention::key] = 0;
    return fmt::format(R"(  float {0}_both[2];
  {1}({2} + ({3} + ((at.key - at.column) & ~1)) + (at.column & ~1), 2, {0}_both);
  const float {0} = ((at.key - at.column) | at.column) & 1 ? {0}_both[1] : {0}_both[0];
)",
                       name, writer_.loader(load.dtype()), writer_.read(read.memory), code_of(row));
  }
  std::string guard = "true";
  for (const Access::Bound& bound : read.bounds) {
    const std::string coordinate = code_of(bound.coordinate);
    guard += fmt::format(" && within({}, {})", coordinate, writer_.code(bound.extent));
  }
  for (size_t k = 0; k < indices.size(); ++k) {
    const Access::Index& index = read.indices[k];
    offset += fmt::format(" + (index_t){} * {}", indices[k], writer_.code(index.stride));
    if (index.extent)
      guard += fmt::format(" && {0} >= 0 && {0} < {1}", indices[k], writer_.code(*index.extent));
  }
  const std::string from = writer_.read(read.memory);
  return fmt::format("  {0} {1} = 0;\n  if ({2}) {3}({4} + ({5}), 1, &{1});\n", value_type_code(load.dtype()),
                     name, guard, writer_.loader(load.dtype()), from, offset);
}

void AttentionCode::define_function(std::string_view name, const Expression& value, bool takes_given) {
  std::unordered_map<uint64_t, std::string> names;
  std::string body;
  for (const Expression& node : nodes_of(value)) {
    std::vector<std::string> operands;
    for (const Expression& operand : node.operands()) operands.push_back(names.at(operand.id()));
    std::string own = fmt::format("t{}", names.size());
    if (node.op() == Op::reduced) {
      own = "given";
    } else if (node.op() == Op::index) {
      own = fmt::format("at.{}", kLoops.at(node.source()));
    } else if (node.op() == Op::load) {
      body += load_code(node, operands, own);
      if (node.type() == ValueType::boolean) own = fmt::format("({} != 0)", own);
    } else {
      body +=
          fmt::format("  const {} {} = {};\n", type_code(node), own, operation_code(writer_, node, operands));
    }
    names.emplace(node.id(), std::move(own));
  }
  writer_.add(fmt::format("INLINE {} {}(Args args, Point at{}) {{\n{}  return {};\n}}\n", type_code(value),
                          name, takes_given ? ", float given" : "", body, names.at(value.id())));
}

std::string AttentionCode::move_code(const Access& access, int64_t count, bool stores,
                                     std::string_view values) {
  const int64_t piece = piece_of(access, count);
  const DType dtype = access.memory.dtype;
  const std::string buffer = stores ? writer_.write(access.memory) : writer_.read(access.memory);
  const std::string offset = code_of(access.address);
  const std::string step = writer_.code(access.address.step(Attention::element));
  return fmt::format("FOR(p, {0}) {1}({2} + ({3} + p * {4} * {5}), {4}, {6} + p * {4});", count / piece,
                     stores ? writer_.storer(dtype) : writer_.loader(dtype), buffer, offset, piece, step,
                     values);
}

void AttentionCode::define_loads(const std::vector<Attention::Operand>& operands) {
  for (size_t operand = 0; operand < kOperands.size(); ++operand)
    writer_.define(fmt::format("OPERAND_{}", kOperands.at(operand)), static_cast<int64_t>(operand));
  std::string body;
  for (const Attention::Operand operand : operands) {
    const int64_t count = operand == Attention::Operand::lse ? 1 : vector_;
    body += fmt::format("  if (operand == OPERAND_{}) {}\n", kOperands.at(operand),
                        move_code(attention_.operands.at(operand), count, false, "values"));
  }
  writer_.add(fmt::format(
      "INLINE void load_operand(Args args, int operand, Point at, float* values) {{\n{}}}\n", body));
  if (const auto& paging = attention_.paging) {
    writer_.define("PAGES", paging->pages);
    writer_.define("PAGE_SIZE", paging->page_size);
    define_function("page_of", paging->page);
  }
}

void AttentionCode::define_stores(const std::vector<Attention::Result>& results) {
  for (size_t result = 0; result < kResults.size(); ++result)
    writer_.define(fmt::format("RESULT_{}", kResults.at(result)), static_cast<int64_t>(result));
  std::string body;
  for (size_t k = 0; k < region_.writes.size(); ++k) {
    const Attention::Result result = attention_.results[k];
    if (std::ranges::count(results, result) == 0) continue;
    const Region::Write& write = region_.writes[k];
    const int64_t count = result == Attention::Result::lse ? 1 : vector_;
    define_function(fmt::format("written{}", k), write.value, true);
    body += fmt::format(R"(  if (result == RESULT_{0}) {{
    {1} stored[{2}];
    FOR(i, {2}) {{
      Point each = at;
      each.element += i;
      stored[i] = written{3}(args, each, values[i]);
    }}
    {4}
  }}
)",
                        kResults.at(static_cast<size_t>(result)), value_type_code(write.access.memory.dtype),
                        count, k, move_code(write.access, count, true, "stored"));
  }
  writer_.add(fmt::format(
      "INLINE void store_result(Args args, int result, Point at, const float* values) {{\n{}}}\n", body));
}

void AttentionCode::define_pairs() {
  define_function("length_of", attention_.length);
  define_function("is_visible", attention_.visible);
  define_function("may_see_some", attention_.may_see_some);
  define_function("sees_all", attention_.sees_all);
  define_function("dropout_of", attention_.dropout);
  define_function("score_of", without_divisions(attention_.score), true);
  define_function("slope_of", without_divisions(attention_.slope), true);
}

double pair_instructions(const Attention& attention) {
  constexpr double kSoftmaxInstructions = 25;
  double total = kSoftmaxInstructions;
  for (const Expression& node :
       nodes_of(Expressions{attention.visible, attention.score, attention.slope, attention.dropout}))
    total += instruction_count(node);
  return total;
}

double attention_bytes(const Region& region) {
  const Attention& attention = *region.attention;
  const double vectors = static_cast<double>((attention.batches * attention.kv_heads).value()) *
                         static_cast<double>(max(attention.rows(), attention.keys).value());
  const double most = vectors * static_cast<double>(std::max(attention.size, attention.value_size));
  double bytes = 0;
  const auto add = [&](const Memory& memory) {
    bytes += std::min(most, static_cast<double>(memory.elements.value())) *
             static_cast<double>(memory.element_bytes());
  };
  for (const Access& operand : attention.operands) add(operand.memory);
  for (const Region::Write& write : region.writes) add(write.access.memory);
  return bytes;
}

}  // namespace kernmill::compiler
