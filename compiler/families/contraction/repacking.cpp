// The host's side of kernels/contraction/repack.cl.

#include "compiler/families/contraction/repacking.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "compiler/families/axes.hpp"
#include "compiler/families/float_operand.hpp"
#include "compiler/families/kernel_writer.hpp"
#include "compiler/region/image_layout.hpp"

namespace kernmill::compiler {
namespace {

using Dim = Image::Dim;

/// The narrowest type of the tensor cores that holds all values of both.
std::optional<DType> common_dtype(DType a, DType b) {
  if (size_of(a) < size_of(b)) std::swap(a, b);
  if (size_of(a) == 1) return DType::float16;
  if (!is_float(a) || (!is_float(b) && size_of(b) > 1)) return std::nullopt;
  return a == b || size_of(b) == 1 ? a : DType::float32;
}

std::array<Image*, 2> operands_of(SlidingWindow& sliding) {
  using enum SlidingWindow::Kind;
  return {sliding.kind == data_gradient ? &sliding.y : &sliding.x,
          sliding.kind == filter_gradient ? &sliding.y : &sliding.w};
}

/// The axes in the order of a copy. What is summed over goes last: the channels, or else a filter's `n`.
std::vector<Dim*> copy_order(Image& image, bool sums_over_n, Layout layout) {
  std::vector<Dim*> order;
  order.reserve(image.pixels.size() + 2);
  for (Dim& dim : image.pixels) order.push_back(&dim);
  order.insert(sums_over_n && layout == Layout::channels_first ? order.begin() : order.end(), &image.c);
  order.insert(sums_over_n ? order.end() : order.begin(), &image.n);
  return order;
}

}  // namespace

class Repacking::Repacked final : public Family {
 public:
  Repacked(const Repacking& repacking, std::unique_ptr<Family> family)
      : problem_(repacking.problem_),
        widest_vector_(kFullAlignment / size_of(repacking.dtype_)),
        family_(std::move(family)),
        name_(fmt::format("repacked_{}", family_->name())) {
    for (const Copy& copy : repacking.copies_) {
      Copies& launch = copy.once ? once_ : each_call_;
      const Walk walk = walk_of(copy);
      launch.copies.push_back(copy);
      launch.items = launch.items + extent_of(walk.outer) * extent_of(walk.inner) * walk.run *
                                        ceil_div(copy.padded, walk.run * walk.vector);
      launch.bytes += copy.to.elements.high() * copy.to.element_bytes();
    }
    if (each_call_.copies.empty()) return;
    const auto vector = static_cast<double>(widest_vector_);
    time_us_ = problem_.model.time_us({.blocks = ceil_div(each_call_.items.high(), kThreads),
                                       .threads = kThreads,
                                       .instructions = 40 + (6 * vector),
                                       .l1_cycles = kThreads * (1 + (vector / 10)),
                                       .memory_bytes = 2 * static_cast<double>(each_call_.bytes)});
  }

  std::string_view name() const override { return name_; }
  std::vector<Knob> knobs() const override { return family_->knobs(); }
  bool is_promising(const KnobValues& knobs) const override { return family_->is_promising(knobs); }
  bool sums_columns(const KnobValues& knobs) const override { return family_->sums_columns(knobs); }
  double build_seconds(const KnobValues& knobs) const override { return family_->build_seconds(knobs); }

  Estimate estimate(const KnobValues& knobs) const override {
    if (once_.bytes + each_call_.bytes > problem_.scratch_allowance())
      return "the copies need too much scratch";
    return Estimate(time_us_) + family_->estimate(knobs);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    emit_copies(once_, candidate);
    emit_copies(each_call_, candidate);
    family_->emit(knobs, candidate);
  }

 private:
  static constexpr int64_t kThreads = 256;

  /// The axes that are slower than the last in the operand, and those that are faster.
  struct Walk {
    Axes outer;
    Axes inner;
    int64_t vector = 1;
    int64_t run = 1;
  };

  /// One launch of repack.cl.
  struct Copies {
    std::vector<Copy> copies;
    Size items;
    int64_t bytes = 0;
  };

  void emit_copies(const Copies& launch, Candidate& candidate) const {
    if (launch.copies.empty()) return;
    KernelWriter writer(problem_, launch.items * widest_vector_);
    for (const Copy& copy : launch.copies) {
      define(writer, copy);
      candidate.buffers.push_back(copy.once ? prepared_buffer(copy.to) : scratch_buffer(copy.to));
    }
    const bool moves_bytes = launch.copies.front().to.element_bytes() == 1;
    writer.define("VALUE", moves_bytes ? "int" : "float");
    writer.define("STORE", writer.storer(moves_bytes ? DType::uint8 : launch.copies.front().to.dtype));
    candidate.steps.push_back(
        std::move(writer).finish("contraction/repack.cl", ceil_div(launch.items, kThreads), kThreads));
    candidate.steps.back().launch.once = launch.copies.front().once;
  }

  Walk walk_of(const Copy& copy) const {
    Walk walk{.vector = widest_dividing(copy.padded, widest_vector_)};
    const int64_t line = (copy.from.last.stride * copy.from.last.extent).high();
    for (const Dim& dim : copy.from.others) {
      if (dim.extent.is(1)) continue;
      const bool is_slower = walk.inner.empty() && dim.stride.high() >= line;
      (is_slower ? walk.outer : walk.inner).push_back({dim.extent, {dim.stride}});
    }
    // Two vectors make a whole sector.
    if (!walk.inner.empty() && !copy.padded.is(walk.vector)) walk.run = 2;
    return walk;
  }

  void define(KernelWriter& writer, const Copy& copy) const {
    const Walk walk = walk_of(copy);
    const std::string name = copy.side == 0 ? "A" : "B";
    Memory from = copy.from.memory;
    Memory to = copy.to;
    if (to.element_bytes() == 1) {
      from.dtype = to.dtype = DType::uint8;
      writer.define(name, writer.read(from));
      writer.define(name + "_LOAD", writer.loader(from.dtype));
    } else {
      define_float_operand(writer, name, from);
    }
    writer.define(name + "_COPY", writer.write(to));
    writer.define(name + "_ORIGIN", copy.from.offset);
    writer.define(name + "_OUTER", extent_of(walk.outer));
    writer.define(name + "_LENGTH", copy.from.last.extent);
    writer.define(name + "_STRIDE", copy.from.last.stride);
    writer.define(name + "_INNER", extent_of(walk.inner));
    writer.define(name + "_PADDED", copy.padded);
    writer.define(name + "_VECTOR", walk.vector);
    writer.define(name + "_RUN", walk.run);
    define_offset(writer, copy.side == 0 ? "a_outer" : "b_outer", merged(walk.outer));
    define_offset(writer, copy.side == 0 ? "a_inner" : "b_inner", merged(walk.inner));
  }

  const Problem& problem_;
  int64_t widest_vector_;
  std::unique_ptr<Family> family_;
  std::string name_;
  Copies once_;
  Copies each_call_;
  double time_us_ = 0;
};

std::optional<Repacking> Repacking::of(const Problem& problem) {
  const Region& region = problem.region;
  std::array<DType, 2> dtypes{};
  if (region.gemm) {
    dtypes = {region.reads[region.gemm->first].memory.dtype, region.reads[region.gemm->second].memory.dtype};
  } else {
    SlidingWindow sliding = region.sliding.value();
    dtypes = {operands_of(sliding)[0]->memory.dtype, operands_of(sliding)[1]->memory.dtype};
  }
  const std::optional<DType> dtype = common_dtype(dtypes[0], dtypes[1]);
  // Floats that must be split go through registers whatever their layout is.
  if (!dtype || (dtypes == std::array{DType::float32, DType::float32} && !problem.allows_tf32))
    return std::nullopt;

  Repacking repacking(problem, *dtype);
  if (region.gemm) {
    repacking.plan_gemm();
  } else {
    repacking.plan_convolution();
  }
  if (repacking.copies_.empty()) return std::nullopt;
  return repacking;
}

std::optional<Repacking> Repacking::of_bytes(const Problem& problem) {
  Repacking repacking(problem, DType::uint8);
  repacking.plan_gemm();
  if (repacking.copies_.empty()) return std::nullopt;
  return repacking;
}

void Repacking::plan_gemm() {
  auto& [a, b] = region_.gemm.value();
  const size_t k = region_.reduced.front();
  const Size length = region_.extents[k];
  region_.extents[k] = padded(length);
  for (const size_t side : {size_t{0}, size_t{1}}) {
    size_t& operand = side == 0 ? a : b;
    const Access read = region_.reads[operand];
    Loops order = region_.kept;
    std::erase_if(order, [&](size_t loop) { return read.address.step(loop).is(0); });
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t loop) { return read.address.step(loop).high(); });
    Tensor tensor{read.memory, read.address.offset, {}, {length, read.address.step(k)}};
    for (const size_t loop : order) tensor.others.push_back({region_.extents[loop], read.address.step(loop)});
    if (suits(tensor, region_.extents[k], true)) continue;

    add_copy(side, std::move(tensor), region_.extents[k]);
    order.push_back(k);
    operand = region_.reads.size();
    region_.reads.push_back(dense_access(region_, order, copies_.back().to));
  }
}

void Repacking::plan_convolution() {
  using enum SlidingWindow::Kind;
  SlidingWindow& sliding = region_.sliding.value();
  const std::array<Image*, 2> operands = operands_of(sliding);
  const Layout layout = sliding.layout;
  const bool channels_first = layout == Layout::channels_first;
  // Channels can be padded only if they are summed over, all of them.
  const bool sums_channels = sliding.kind != filter_gradient && sliding.groups == 1;

  for (const size_t side : {size_t{0}, size_t{1}}) {
    Image& image = *operands[side];
    const std::vector<Dim*> order = copy_order(image, side == 1 && sliding.kind == data_gradient, layout);
    Tensor tensor{image.memory, image.offset, {}, *order.back()};
    for (size_t axis = 0; axis + 1 < order.size(); ++axis) tensor.others.push_back(*order[axis]);

    const Size length = sums_channels ? padded(tensor.last.extent) : tensor.last.extent;
    // TMA's im2col mode, which serves the image under the window, steps over gaps.
    const bool is_nhwc =
        !channels_first && (is_dense(image, Layout::channels_last) ||
                            (side == 0 && is_pitched(image) && suits(tensor, length, false)));
    bool stays = image.memory.dtype == dtype_;
    if (sums_channels) {
      const bool is_dense_filter = side == 1 && image.offset.is(0) && dense_elements(dims_of(image, layout));
      stays = (is_nhwc || is_dense_filter) && suits(tensor, length, !channels_first);
    } else if (sliding.groups == 1 && size_of(dtype_) == 2) {
      // In a filter gradient the channels run across K, as only those of 16-bit operands may.
      stays = stays && is_nhwc && image.memory.alignment == kFullAlignment;
    }
    if (stays) continue;

    const Sizes strides = add_copy(side, std::move(tensor), length);
    for (size_t axis = 0; axis < order.size(); ++axis) order[axis]->stride = strides[axis];
    order.back()->extent = length;
    image.memory = copies_.back().to;
    image.offset = 0;
    if (side == 0) sliding.layout = Layout::channels_last;
  }
}

Size Repacking::padded(const Size& k) const {
  // For a first layer's three channels, half a vector is less waste.
  const int64_t unit = !k.varies() && k.value() <= 4 ? 4 : kFullAlignment / size_of(dtype_);
  return k.multiple_of(unit) ? k : ceil_div(k, unit) * unit;
}

bool Repacking::suits(const Tensor& tensor, const Size& padded_k, bool may_run_across) const {
  const int64_t chunk = kFullAlignment / size_of(dtype_);
  const int64_t unit = widest_dividing(padded_k, chunk);
  if (tensor.memory.dtype != dtype_for(tensor) || !tensor.last.extent.multiple_of(unit)) return false;

  const bool along_k = tensor.last.stride.is(1);
  const int64_t vector = along_k ? unit : chunk;
  const auto is_run = [&](const Dim& dim) { return dim.stride.is(1) && dim.extent.multiple_of(vector); };
  const auto is_aligned = [&](const Dim& dim) { return dim.extent.is(1) || dim.stride.multiple_of(vector); };
  std::vector<Dim> dims = tensor.others;
  dims.push_back(tensor.last);
  const auto run = std::ranges::find_if(dims, is_run);
  if (run == dims.end() || (!along_k && (!may_run_across || size_of(dtype_) != 2))) return false;
  dims.erase(run);
  return tensor.memory.widest_vector() >= vector && tensor.offset.multiple_of(vector) &&
         std::ranges::all_of(dims, is_aligned);
}

Sizes Repacking::add_copy(size_t side, Tensor tensor, const Size& padded) {
  Sizes shape;
  for (const Dim& dim : tensor.others) shape.push_back(dim.extent);
  shape.push_back(padded);
  const auto varies = [](const Dim& dim) { return dim.extent.varies() || dim.stride.varies(); };
  const bool once = problem_.may_prepare(tensor.memory) && !tensor.offset.varies() && !varies(tensor.last) &&
                    std::ranges::none_of(tensor.others, varies);
  Memory copy = problem_.scratch(side == 0 ? "repacked a" : "repacked b", dtype_for(tensor), product(shape));
  copies_.push_back({side, std::move(tensor), std::move(copy), padded, once});
  return row_major_strides(shape);
}

std::unique_ptr<Family> Repacking::before(std::unique_ptr<Family> family) const {
  return std::make_unique<Repacked>(*this, std::move(family));
}

}  // namespace kernmill::compiler
