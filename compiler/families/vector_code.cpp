#include "compiler/families/vector_code.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "compiler/families/operation_code.hpp"

namespace kernmill::compiler {
namespace {

/// Longer values become a function of their own: a call costs little beside it, and a copy for each element
/// that a thread takes would multiply the compile time.
constexpr double kMostInlineInstructions = 128;
/// Shorter values become vectors on a CPU even when their lanes are unrolled.
constexpr double kLongInstructions = 16;

bool is_leaf(const Expression& node) {
  return node.op() > Op::constant || (node.op() == Op::constant && node.size().varies());
}

Size reach_of(const Region& region, const Affine& affine) {
  const auto magnitude = [](const Size& size) { return std::max(size.high(), -size.low()); };
  Size reach = magnitude(affine.offset);
  for (size_t loop = 0; loop < affine.steps.size(); ++loop)
    reach = reach + Size(magnitude(affine.steps[loop])) * (region.extents[loop].high() - 1);
  return reach;
}

template <class Each>
void for_each_write(const Region& region, bool per_row, const Each& each) {
  for (size_t k = 0; k < region.writes.size(); ++k) {
    if (region.writes[k].per_row == per_row) each(fmt::format("value{}", k), region.writes[k]);
  }
}

}  // namespace

void VectorCode::give(const Expression& value, std::string code, bool is_uniform) {
  given_[value.id()] = {std::move(code), is_uniform};
}

/// `lane` is what is added to the index along the vector, or empty.
std::string VectorCode::value_of(const Affine& affine, std::string_view lane) {
  writer_.extend_reach(reach_of(sweep_.region, affine));
  const Axes along = sweep_.axes(affine, sweep_.along);
  // Then the lanes share the divisions.
  const bool adds_steps = lane.empty() || sweep_.stays_on_last(along);
  std::vector<std::string> terms{writer_.code(affine.offset),
                                 offset_code(writer_, sweep_.axes(affine, sweep_.across), sweep_.across.name),
                                 offset_code(writer_, along,
                                             adds_steps ? std::string(sweep_.along.name)
                                                        : fmt::format("{} + {}", sweep_.along.name, lane))};
  if (adds_steps && !lane.empty())
    terms.push_back(fmt::format("{} * {}", lane, writer_.code(along.back().step.offset)));
  std::erase(terms, "0");
  return terms.empty() ? "0" : fmt::format("({})", fmt::join(terms, " + "));
}

std::string VectorCode::read_statement(const Access& read, const std::vector<std::string>& indices,
                                       std::string_view lane, int64_t count, std::string_view to) {
  std::string offset = value_of(read.address, lane);
  std::vector<std::string> conditions;
  for (const Access::Bound& bound : read.bounds) {
    const std::string coordinate = value_of(bound.coordinate, lane);
    conditions.push_back(fmt::format("within({}, {})", coordinate, writer_.code(bound.extent)));
  }
  for (size_t k = 0; k < indices.size(); ++k) {
    const Access::Index& index = read.indices[k];
    offset += fmt::format(" + (index_t){} * {}", indices[k], writer_.code(index.stride));
    if (index.extent)
      conditions.push_back(fmt::format("{0} >= 0 && {0} < {1}", indices[k], writer_.code(*index.extent)));
  }
  const std::string guard = conditions.empty() ? "" : fmt::format("if ({}) ", fmt::join(conditions, " && "));
  const std::string from = writer_.read(read.memory);
  return fmt::format("{}{}({} + ({}), {}, {});", guard, writer_.loader(read.memory.dtype), from, offset,
                     count, to);
}

VectorCode::Named VectorCode::load(const Expression& node, const std::string& name,
                                   const std::vector<std::string>& indices, bool share_indices) {
  const Access& read = sweep_.region.reads[node.source()];
  const std::string_view type = value_type_code(node.dtype());
  const std::string_view zeros = read.is_plain() ? "" : " = {0}";
  const auto named = [&](std::string_view element, bool is_uniform) {
    const std::string code = fmt::format("{}[{}]", name, element);
    return Named{node.type() == ValueType::boolean ? fmt::format("({} != 0)", code) : code, is_uniform};
  };
  if (!share_indices || sweep_.is_uniform(read)) {
    const std::string statement = read_statement(read, indices, share_indices ? "" : "i", 1, name);
    (share_indices ? shared_ : each_) += fmt::format(
        "{0}{1} {2}[1]{3};\n{0}{4}\n", share_indices ? "  " : "    ", type, name, zeros, statement);
    return named("0", share_indices);
  }
  const int64_t piece = sweep_.piece(read);
  const std::string lane = piece == sweep_.width ? "" : fmt::format("p * {}", piece);
  const std::string statement =
      read_statement(read, indices, lane, piece, lane.empty() ? name : name + " + " + lane);
  shared_ += fmt::format("  {} {}[{}]{};\n  {}{}\n", type, name, sweep_.width, zeros,
                         lane.empty() ? "" : fmt::format("FOR(p, {}) ", sweep_.width / piece), statement);
  return named("i", false);
}

void VectorCode::compute(const Expression& node, Scope& scope) {
  std::vector<std::string> operands;
  bool uniform = true;
  for (const Expression& operand : node.operands()) {
    operands.push_back(scope.at(operand.id()).code);
    uniform = uniform && scope.at(operand.id()).is_uniform;
  }
  const std::string name = fmt::format("t{}", scope.size());
  if (node.op() == Op::load) {
    scope.emplace(node.id(), load(node, name, operands, uniform));
    return;
  }
  std::string code;
  if (node.op() == Op::index) {
    uniform = sweep_.is_uniform(loop_index(node.source()));
    code = value_of(loop_index(node.source()), uniform ? "" : "i");
  } else {
    code = operation_code(writer_, node, operands);
  }
  if (node.op() != Op::constant) {
    (uniform ? shared_ : each_) +=
        fmt::format("{}const {} {} = {};\n", uniform ? "  " : "    ", type_code(node), name, code);
  }
  scope.emplace(node.id(), Named{node.op() == Op::constant ? code : name, uniform});
}

void VectorCode::compute_all(std::span<const Expression> values, Scope& scope) {
  const auto is_known = [&](const Expression& node) { return scope.contains(node.id()); };
  for (const Expression& node : nodes_of(values, is_known)) {
    if (!is_known(node)) compute(node, scope);
  }
}

/// The integers in these values that all lanes share, such as those behind a gather's address.
std::unordered_set<uint64_t> VectorCode::shared_integers(const Expressions& values) const {
  std::unordered_set<uint64_t> shared;
  const auto is_shared = [&](const Expression& node) { return shared.contains(node.id()); };
  for (const Expression& node : sweep_.width > 1 ? nodes_of(values) : Expressions{}) {
    if (node.type() != ValueType::real && !given_.contains(node.id()) && sweep_.keeps_uniform(node) &&
        std::ranges::all_of(node.operands(), is_shared))
      shared.insert(node.id());
  }
  return shared;
}

/// Computes the nodes that are to be ready, and then calls a new function that does the rest. Gives the code
/// of each value.
std::vector<std::string> VectorCode::out_of_line(std::string_view name, const Expressions& values,
                                                 const std::function<bool(const Expression&)>& is_ready,
                                                 Scope& scope) {
  std::unordered_map<uint64_t, std::string> names;
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  std::string body;
  for (const Expression& node : nodes_of(values, is_ready)) {
    const std::string own = fmt::format("x{}", names.size());
    if (is_ready(node)) {
      compute_all(std::span(&node, 1), scope);
      parameters.push_back(fmt::format("{} {}", type_code(node), own));
      arguments.push_back(scope.at(node.id()).code);
    } else {
      std::vector<std::string> operands;
      for (const Expression& operand : node.operands()) operands.push_back(names.at(operand.id()));
      body +=
          fmt::format("  const {} {} = {};\n", type_code(node), own, operation_code(writer_, node, operands));
    }
    names.emplace(node.id(), own);
  }
  std::string members;
  std::vector<std::string> results;
  for (const Expression& value : values) {
    members += fmt::format("  {} value{};\n", type_code(value), results.size());
    body += fmt::format("  computed.value{} = {};\n", results.size(), names.at(value.id()));
    results.push_back(fmt::format("computed.value{}", results.size()));
  }
  writer_.add(fmt::format(
      "typedef struct {{\n{1}}} {0}_values;\n"
      "OUT_OF_LINE {0}_values {0}_point({2}) {{\n  {0}_values computed;\n{3}  return computed;\n}}\n",
      name, members, fmt::join(parameters, ", "), body));
  each_ += fmt::format("    const {0}_values computed = {0}_point({1});\n", name, fmt::join(arguments, ", "));
  return results;
}

std::string VectorCode::assign(std::string_view name, const std::vector<Assignment>& assignments) {
  Expressions values;
  for (const Assignment& assignment : assignments) values.push_back(assignment.value);
  const std::unordered_set<uint64_t> shared = shared_integers(values);
  const auto is_ready = [&](const Expression& node) {
    return is_leaf(node) || (shared.contains(node.id()) && !node.operands().empty());
  };
  double instructions = 0;
  for (const Expression& node : nodes_of(values, is_ready)) instructions += instruction_count(node);

  Scope scope = given_;
  std::vector<std::string> codes;
  if (instructions > kMostInlineInstructions) {
    codes = out_of_line(name, values, is_ready, scope);
  } else {
    compute_all(values, scope);
    for (const Expression& value : values) codes.push_back(scope.at(value.id()).code);
  }
  for (size_t k = 0; k < codes.size(); ++k)
    each_ += fmt::format("    {} = {};\n", assignments[k].target, codes[k]);
  const bool is_long = instructions >= kLongInstructions && sweep_.width >= 4;
  return fmt::format("{}  {}(i, {}) {{\n{}  }}\n", std::exchange(shared_, {}), is_long ? "FOR_LANES" : "FOR",
                     sweep_.width, std::exchange(each_, {}));
}

std::string VectorCode::with_stores(std::string_view name, std::vector<Assignment> assignments, bool per_row,
                                    std::string_view condition) {
  const Region& region = sweep_.region;
  std::ranges::move(result_assignments(region, per_row, ""), std::back_inserter(assignments));
  const std::string body = result_members(region, per_row, sweep_.width) + assign(name, assignments);
  const std::string stores = result_stores(*this, region, per_row, "");
  return stores.empty() ? body : fmt::format("{}  if (!({})) return;\n{}", body, condition, stores);
}

std::string VectorCode::store(const Access& access, std::string_view values) {
  const int64_t piece = sweep_.piece(access);
  const std::string lane = piece == sweep_.width ? "" : fmt::format("p * {}", piece);
  const std::string offset = value_of(access.address, lane);
  const std::string to = writer_.write(access.memory);
  return fmt::format(
      "  {}{}({} + {}, {}, {}{}{});\n", lane.empty() ? "" : fmt::format("FOR(p, {}) ", sweep_.width / piece),
      writer_.storer(access.memory.dtype), to, offset, piece, values, lane.empty() ? "" : " + ", lane);
}

bool is_uniform(const Sweep& sweep, const Expression& value) {
  return std::ranges::all_of(nodes_of(value),
                             [&](const Expression& node) { return sweep.keeps_uniform(node); });
}

std::string result_members(const Region& region, bool per_row, int64_t width) {
  std::string members;
  for_each_write(region, per_row, [&](const std::string& name, const Region::Write& write) {
    members += fmt::format("  {} {}[{}];\n", value_type_code(write.access.memory.dtype), name, width);
  });
  return members;
}

std::vector<VectorCode::Assignment> result_assignments(const Region& region, bool per_row,
                                                       std::string_view prefix) {
  std::vector<VectorCode::Assignment> assignments;
  for_each_write(region, per_row, [&](const std::string& name, const Region::Write& write) {
    assignments.push_back({fmt::format("{}{}[i]", prefix, name), write.value});
  });
  return assignments;
}

std::string result_stores(VectorCode& code, const Region& region, bool per_row, std::string_view prefix) {
  std::string stores;
  for_each_write(region, per_row, [&](const std::string& name, const Region::Write& write) {
    stores += code.store(write.access, fmt::format("{}{}", prefix, name));
  });
  return stores;
}

}  // namespace kernmill::compiler
