#include "compiler/region/region.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "compiler/region/segmented_gemm.hpp"

namespace kernmill::compiler {
namespace {

uint64_t moving_loops(const Affine& affine) {
  uint64_t bits = 0;
  for (size_t loop = 0; loop < affine.steps.size(); ++loop)
    bits |= uint64_t{!affine.steps[loop].is(0)} << loop;
  return bits;
}

double points_in(const Region& region, uint64_t loops) {
  double points = 1;
  for (size_t loop = 0; loop < region.extents.size(); ++loop) {
    if ((loops >> loop & 1) != 0) points *= static_cast<double>(region.extents[loop].value());
  }
  return points;
}

double touched_bytes(const Memory& memory, double points) {
  return std::min(points, static_cast<double>(memory.elements.value())) *
         static_cast<double>(memory.element_bytes());
}

double image_bytes(const Image& image) {
  Size points = image.n.extent * image.c.extent;
  for (const Image::Dim& dim : image.pixels) points = points * dim.extent;
  return touched_bytes(image.memory, static_cast<double>(points.value()));
}

}  // namespace

Size Region::extent_of(const Loops& loops) const {
  Size extent = 1;
  for (const size_t loop : loops) extent = extent * extents[loop];
  return extent;
}

uint64_t Region::loops_of(const Expression& value) const {
  uint64_t bits = 0;
  for (const Expression& node : nodes_of(value)) {
    if (node.op() == Op::index) bits |= uint64_t{1} << node.source();
    if (node.op() == Op::load) {
      const Access& read = reads[node.source()];
      bits |= moving_loops(read.address);
      for (const Access::Bound& bound : read.bounds) bits |= moving_loops(bound.coordinate);
    }
    if (node.op() == Op::reduced) {
      const bool is_scan = reductions[node.source() / Reduction::kSlots].kind >= Reduction::Kind::prefix_sum;
      bits |= ((uint64_t{1} << extents.size()) - 1) & (is_scan ? ~uint64_t{0} : ~bits_of(reduced));
    }
  }
  return bits;
}

Expressions Region::terms() const {
  Expressions terms;
  for (const Reduction& reduction : reductions) terms.push_back(reduction.term);
  return terms;
}

Expressions Region::written(bool per_row) const {
  Expressions values;
  for (const Write& write : writes) {
    if (write.per_row == per_row) values.push_back(write.value);
  }
  return values;
}

const Access* Region::largest_read(std::span<const Expression> values) const {
  const Expressions loads = loads_in(values);
  const auto largest = std::ranges::max_element(
      loads, {}, [&](const Expression& load) { return points_in(*this, loops_of(load)); });
  return largest == loads.end() ? nullptr : &reads[largest->source()];
}

double Region::bytes_of(const Expression& load) const {
  return touched_bytes(reads[load.source()].memory, points_in(*this, loops_of(load)));
}

double Region::read_bytes(std::span<const Expression> values) const {
  double total = 0;
  for (const Expression& load : loads_in(values)) total += bytes_of(load);
  return total;
}

double Region::bytes() const {
  Expressions values = terms();
  double total = 0;
  for (const Write& write : writes) {
    values.push_back(write.value);
    total += touched_bytes(write.access.memory, points_in(*this, moving_loops(write.access.address)));
  }
  if (is_convolution()) {
    for (const Image* image : {&sliding->x, &sliding->w, &sliding->y}) total += image_bytes(*image);
  }
  for (size_t side = 0; segmented && side < 2; ++side) {
    const Size matrices =
        side == 1 && segmented->groups ? min(segmented->groups->count, extent_of(segmented->outer[0])) : 1;
    const Size points = matrices * extent_of(segmented->outer[side]) * segmented->depth;
    total += touched_bytes(segmented->operands[side].memory, static_cast<double>(points.value()));
  }
  return total + read_bytes(values);
}

uint64_t bits_of(const Loops& loops) {
  uint64_t bits = 0;
  for (const size_t loop : loops) bits |= uint64_t{1} << loop;
  return bits;
}

Expressions loads_in(std::span<const Expression> values) {
  Expressions loads = nodes_of(values);
  std::erase_if(loads, [](const Expression& node) { return node.op() != Op::load; });
  return loads;
}

bool uses_reduction(const Expression& value) {
  return std::ranges::count(nodes_of(value), Op::reduced, &Expression::op) > 0;
}

void sort_by_steps(Loops& loops, const Affine& address) {
  std::map<size_t, int64_t> keys;
  int64_t key = INT64_MAX;
  for (const size_t loop : loops) {
    if (!address.step(loop).is(0)) key = std::abs(address.step(loop).value());
    keys[loop] = key;
  }
  std::ranges::stable_sort(loops, std::greater(), [&](size_t loop) { return keys[loop]; });
}

Access dense_access(const Region& region, const Loops& loops, Memory memory) {
  Access access{std::move(memory), {0, Sizes(region.extents.size())}};
  Size step = 1;
  for (size_t i = loops.size(); i-- > 0;) {
    access.address.steps[loops[i]] = step;
    step = step * region.extents[loops[i]];
  }
  return access;
}

bool is_dense(const Region& region, const Loops& loops, const Access& access) {
  const Affine flat = dense_access(region, loops, {}).address;
  return access.is_plain() && access.address.offset.is(0) && std::ranges::all_of(loops, [&](size_t loop) {
           return access.address.step(loop) == flat.step(loop);
         });
}

}  // namespace kernmill::compiler
