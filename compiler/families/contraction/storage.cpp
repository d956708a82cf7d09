// The host's side of kernels/contraction/repack.cl.

#include "compiler/families/contraction/storage.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace kernmill::compiler {

class Storage::Repacked final : public Family {
 public:
  Repacked(Storage storage, std::unique_ptr<Family> family)
      : storage_(std::move(storage)),
        family_(std::move(family)),
        name_(fmt::format("repacked_{}", family_->name())) {
    const Problem& problem = storage_.problem_;
    for (const Copy& copy : storage_.copies_) {
      const Walk walk = walk_of(copy);
      items_ += walk.outer.value() * walk.inner.value() * walk.run *
                ceil_div(copy.padded.value(), walk.run * walk.vector);
      scratch_bytes_ += product(storage_.shape(copy.tensor)).value() * problem.element_bytes();
    }
    time_us_ = problem.model.time_us(
        {.blocks = ceil_div(items_, kThreads),
         .threads = kThreads,
         .instructions = 40 + (6 * static_cast<double>(problem.widest_vector())),
         .l1_cycles = kThreads * (1 + static_cast<double>(problem.widest_vector()) / 10),
         .memory_bytes = 2 * static_cast<double>(scratch_bytes_)});
  }

  std::string_view name() const override { return name_; }
  std::vector<Knob> knobs() const override { return family_->knobs(); }
  bool is_promising(const KnobValues& knobs) const override { return family_->is_promising(knobs); }
  double build_seconds(const KnobValues& knobs) const override { return family_->build_seconds(knobs); }

  Estimate estimate(const KnobValues& knobs) const override {
    if (scratch_bytes_ > storage_.problem_.scratch_allowance()) return "the copies need too much scratch";
    return Estimate(time_us_) + family_->estimate(knobs);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Problem& problem = storage_.problem_;
    KernelWriter writer(problem, items_ * problem.widest_vector());
    std::vector<std::string> calls;
    for (const Copy& copy : storage_.copies_) {
      const Walk walk = walk_of(copy);
      const Memory to = storage_.memory(copy.tensor);
      const std::array arguments{writer.read({copy.tensor}), writer.write(to),
                                 writer.code(walk.outer),    writer.code(walk.length),
                                 writer.code(walk.inner),    writer.code(copy.padded)};
      calls.push_back(
          fmt::format("repack(&item, {}, {}, {})", walk.vector, walk.run, fmt::join(arguments, ", ")));
      const Shape shape{walk.outer.value(), walk.inner.value(), copy.padded.value()};
      candidate.buffers.push_back({{to.buffer, problem.workload.dtype(), shape}, Role::scratch});
    }
    writer.define("COPIES", fmt::format("{}", fmt::join(calls, " || ")));
    candidate.steps.push_back(
        std::move(writer).finish("contraction/repack.cl", ceil_div(items_, kThreads), kThreads));
    family_->emit(knobs, candidate);
  }

 private:
  static constexpr int64_t kThreads = 256;

  struct Walk {
    Size outer;
    Size length;
    Size inner;
    int64_t vector;
    int64_t run;
  };

  Walk walk_of(const Copy& copy) const {
    const Sizes shape = storage_.problem_.shape_of(copy.tensor);
    const auto axis = shape.begin() + static_cast<ptrdiff_t>(copy.axis);
    const int64_t vector = widest_dividing(copy.padded, storage_.problem_.widest_vector());
    const Size inner = product({axis + 1, shape.end()});
    // Two vectors make a whole sector.
    return {product({shape.begin(), axis}), *axis, inner, vector,
            inner.is(1) || copy.padded.is(vector) ? 1 : 2};
  }

  Storage storage_;
  std::unique_ptr<Family> family_;
  std::string name_;
  int64_t items_ = 0;
  int64_t scratch_bytes_ = 0;
  double time_us_ = 0;
};

Storage Storage::repacked(const Problem& problem) {
  Storage storage(problem);
  const Operator& op = problem.workload.op();
  const auto last_axis = [&](std::string_view tensor) { return problem.shape_of(tensor).size() - 1; };
  if (std::holds_alternative<Dense>(op)) {
    storage.copy_along_k({{{"x", last_axis("x")}, {"w", 1}}}, false);
  } else if (const auto* product = std::get_if<Matmul>(&op)) {
    storage.copy_along_k({{{"a", last_axis("a") - (product->transpose_a ? 1 : 0)},
                           {"b", last_axis("b") - (product->transpose_b ? 0 : 1)}}},
                         false);
  } else if (const auto* convolution = std::get_if<Convolution>(&op);
             convolution != nullptr && convolution->groups == 1) {
    const bool first = convolution->layout == Layout::nchw;
    const size_t channels = first ? 1 : 3;
    if (problem.output().name != "dw") {
      const bool forward = convolution->kind == Convolution::Kind::forward;
      const std::string image = problem.output().name == "dx" ? "dy" : "x";
      storage.copy_along_k({{{image, channels}, {"w", forward ? channels : 0}}}, first);
    } else if (first && problem.element_bytes() == 2) {
      // The channels are not summed over, so they cannot be padded; and only 16-bit operands may run across.
      for (const char* image : {"x", "dy"}) storage.copies_.push_back({image, 1, problem.shape_of(image)[1]});
    }
  }
  return storage;
}

void Storage::copy_along_k(const std::array<std::pair<std::string, size_t>, 2>& operands,
                           bool channels_first) {
  const int64_t chunk = problem_.widest_vector();
  const Size k = problem_.shape_of(operands[0].first)[operands[0].second];
  // For a first layer's three channels, half a vector is less waste.
  const int64_t unit = !k.varies() && k.value() <= 4 ? 4 : chunk;
  const Size padded = ceil_div(k, unit) * unit;
  for (const auto& [tensor, axis] : operands) {
    const Sizes shape = problem_.shape_of(tensor);
    const bool is_last = product({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()}).is(1);
    const bool serves_across =
        problem_.element_bytes() == 2 && shape.back().multiple_of(chunk) && !channels_first;
    const bool is_image = channels_first && tensor != "w";
    if (!k.multiple_of(unit) || is_image || !(is_last || serves_across))
      copies_.push_back({tensor, axis, padded});
  }
}

const Storage::Copy* Storage::copy_of(std::string_view tensor) const {
  const auto found = std::ranges::find(copies_, tensor, &Copy::tensor);
  return found == copies_.end() ? nullptr : &*found;
}

Memory Storage::memory(std::string_view tensor) const {
  // No user's name has a space.
  return {fmt::format("{}{}", copy_of(tensor) != nullptr ? "repacked " : "", tensor)};
}

Sizes Storage::shape(std::string_view tensor) const {
  Sizes sizes = problem_.shape_of(tensor);
  if (const Copy* copy = copy_of(tensor)) sizes[copy->axis] = copy->padded;
  return sizes;
}

Sizes Storage::stored_shape(std::string_view tensor) const {
  Sizes sizes = shape(tensor);
  if (const Copy* copy = copy_of(tensor)) {
    const auto axis = sizes.begin() + static_cast<ptrdiff_t>(copy->axis);
    std::rotate(axis, axis + 1, sizes.end());
  }
  return sizes;
}

Sizes Storage::strides(std::string_view tensor) const {
  Sizes sizes = strides_of(stored_shape(tensor));
  if (const Copy* copy = copy_of(tensor))
    std::rotate(sizes.begin() + static_cast<ptrdiff_t>(copy->axis), sizes.end() - 1, sizes.end());
  return sizes;
}

std::unique_ptr<Family> Storage::before(std::unique_ptr<Family> family) const {
  return std::make_unique<Repacked>(*this, std::move(family));
}

}  // namespace kernmill::compiler
