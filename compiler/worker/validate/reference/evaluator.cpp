#include "compiler/worker/validate/reference/evaluator.hpp"

#include <algorithm>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/reference/program.hpp"

namespace kernmill::worker {
namespace {

// In terms of a plain sum.
constexpr double kWorkOfLookUp = 30;
constexpr double kWorkOfComputedTerm = 5;

}  // namespace

Interval element_of(const Pattern& pattern, size_t choice, ValueType type) {
  if (type != ValueType::real) return Interval::of_integer(pattern.integer_of(choice));
  const double value = pattern.value_of(choice);
  return pattern.uncertainty > 0 ? Interval::around(value, pattern.uncertainty * std::abs(value))
                                 : Interval::operand(value);
}

std::optional<Table> Table::of(const Graph& graph, const PointwiseForm& form, const Patterns& patterns) {
  Table table{.reads = form.reads};
  std::vector<const Pattern*> read_patterns;
  size_t count = 1;
  for (const Read& read : form.reads) {
    const Pattern& pattern = patterns.at(tensor_of(graph, read.input).name);
    read_patterns.push_back(&pattern);
    table.choosers.push_back(pattern.chooser());
    count *= pattern.choices.size() + 1;
    if (count > kMostEntries || read_patterns.size() > kMostReads) return std::nullopt;
  }
  const Program program(form.value);
  std::vector<Interval> elements(form.reads.size());
  const Program::Loader load = [&](size_t read, const Shape&) { return elements[read]; };
  bool is_certain = form.reads.size() == 1;
  table.entries.reserve(count);
  for (size_t entry = 0; entry < count; ++entry) {
    for (size_t i = elements.size(), rest = entry; i-- > 0;) {
      const size_t choices = read_patterns[i]->choices.size() + 1;
      elements[i] =
          element_of(*read_patterns[i], rest % choices, graph.node(form.reads[i].input).value.type());
      rest /= choices;
    }
    const Interval& value = table.entries.emplace_back(form.is_move() ? elements[0] : program.run({}, load));
    is_certain = is_certain && (value.is_point() || value.is_only_nan());
    table.is_whole = table.is_whole && (std::isnan(value.value) || value.value == std::floor(value.value));
    table.is_finite = table.is_finite && value.is_finite();
  }
  for (size_t entry = 0; is_certain && entry < count; ++entry)
    table.values.push_back(table.entries[entry].value);
  return table;
}

AxisSet set_of(std::span<const size_t> axes) {
  AxisSet set = 0;
  for (const size_t axis : axes) set |= AxisSet{1} << axis;
  return set;
}

void Demand::ask(size_t node, const Request& request) {
  if (request.elements == 0) return;
  requests[node].elements += request.elements;
  requests[node].varied |= request.varied;
}

double Demand::new_rows(const Request& request, const Shape& shape, AxisSet row_axes) const {
  const AxisSet varied = (follows_one ? request.varied : kAllAxes) & ~row_axes;
  double rows = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    rows *= (varied >> axis & 1) != 0 ? static_cast<double>(shape[axis]) : 1;
  return std::min(request.elements, follows_one && rows == 1 ? 0 : rows);
}

Interval Evaluator::at(const Shape& point) const {
  if (!memo_) return compute(point);
  return *memo_->get(ravel(point, shape_), [&] { return compute(point); });
}

double Evaluator::work(Demand& demand) const {
  const Request request = demand.requests[id_];
  if (request.elements == 0) return 0;
  if (!memo_) return work_of(request, demand);
  return request.elements * kWorkOfLookUp +
         work_of({demand.new_rows(request, shape_, 0), request.varied}, demand);
}

double Evaluator::work_of_walk(const Request& request, Demand& demand) const {
  if (table_) return request.elements;
  demand.ask(id_, request);
  return request.elements * kWorkOfComputedTerm;
}

Cursor::Cursor(const Line& line) : line_(line), table_(line.node.table()) {
  if (table_ == nullptr) {
    point_ = line.start;
    return;
  }
  for (size_t i = 0; i < table_->reads.size(); ++i) {
    const Read& read = table_->reads[i];
    offsets_[i] = read.offset + dot(line.start, read.strides);
    steps_[i] = read.strides[line.axis] * line.step;
  }
}

void Cursor::tally(int64_t count, std::vector<uint32_t>& counts) {
  if (table_->choosers.size() != 1) {
    for (int64_t i = 0; i < count; ++i) ++counts[next_entry()];
    return;
  }
  // Most elements of a thinned pattern are its `rest`, and counting those in memory would wait on each store.
  const Pattern::Chooser choose = table_->choosers[0];
  uint32_t rest = 0;
  for (int64_t i = 0, offset = offsets_[0], step = steps_[0]; i < count; ++i, offset += step) {
    const size_t choice = choose(offset);
    if (choice == choose.choices) {
      ++rest;
    } else {
      ++counts[choice];
    }
  }
  counts.back() += rest;
  offsets_[0] += count * steps_[0];
}

const Interval& Cursor::compute_next() {
  computed_ = line_.node.at(point_);
  point_[line_.axis] += line_.step;
  return computed_;
}

Row::Row(const Evaluator& node, Shape point, std::span<const size_t> axes)
    : node_(node), origin_(std::move(point)) {
  for (const size_t axis : axes) {
    origin_[axis] = 0;
    length_ *= node.shape()[axis];
    if (node.shape()[axis] > 1) axes_.push_back(axis);
  }
}

int64_t Row::key() const { return ravel(origin_, node_.shape()); }

void Row::for_each_line(int64_t begin, int64_t end,
                        const std::function<void(const Line&, int64_t)>& use) const {
  const Shape& shape = node_.shape();
  Shape point = origin_;
  while (begin < end) {
    int64_t rest = begin;
    for (size_t i = axes_.size(); i-- > 0;) {
      point[axes_[i]] = rest % shape[axes_[i]];
      rest /= shape[axes_[i]];
    }
    const int64_t count = std::min(end - begin, shape[axes_.back()] - point[axes_.back()]);
    use({node_, point, axes_.back()}, count);
    begin += count;
  }
}

void Row::visit(int64_t begin, int64_t end, bool in_order, const Visitor& visitor) const {
  if (begin >= end) return;
  if (axes_.empty()) {
    visitor(first(), 1);
    return;
  }
  const Table* table = node_.table();
  // A tally pays for going through the table where terms repeat, which those of one read do sooner.
  if (in_order || table == nullptr ||
      (end - begin) * (table->reads.size() == 1 ? 8 : 1) < 2 * std::ssize(table->entries)) {
    for_each_line(begin, end, [&](const Line& line, int64_t count) {
      Cursor cursor(line);
      for (int64_t i = 0; i < count; ++i) visitor(cursor.next(), 1);
    });
    return;
  }
  std::vector<uint32_t> counts(table->entries.size());  // No caller asks for 2^32 terms at once.
  for_each_line(begin, end, [&](const Line& line, int64_t count) { Cursor(line).tally(count, counts); });
  for (size_t entry = 0; entry < counts.size(); ++entry) {
    if (counts[entry] > 0) visitor(table->entries[entry], counts[entry]);
  }
}

}  // namespace kernmill::worker
