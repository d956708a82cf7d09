#include "compiler/families/attention/tiling.hpp"

#include <algorithm>
#include <numeric>

namespace kernmill::compiler {
namespace {

/// The floats in a vector register.
int64_t width_of(const CostModel& model) {
  return model.is_cpu() ? widest_dividing(std::max<int64_t>(4, model.limits().vector_width), 16) : 1;
}

/// The multiply-adds of a micro-tile for each of its loads.
double reuse_of(int64_t rows, int64_t vectors) {
  return static_cast<double>(rows * vectors) / static_cast<double>(rows + vectors);
}

}  // namespace

std::vector<Knob> Tiling::knobs(const Problem& problem) {
  const CostModel& model = problem.model;
  if (model.is_cpu()) {
    // AVX-512 and NEON have 32 vector registers; the others have 16.
    const int64_t width = width_of(model);
    return {{"held", powers_of_two(width, width * (width == 8 ? 2 : 4))},
            {"streamed", powers_of_two(8, 128)}};
  }
  return {{"held", powers_of_two(1, 64)},
          {"streamed", powers_of_two(8, 64)},
          {"threads", block_sizes(model, 16, 256)},
          {"lanes", {1, 2, 4}}};
}

Tiling::Tiling(const Problem& problem, const KnobValues& knobs)
    : problem_(problem),
      attention_(*problem.region.attention),
      held_(knobs["held"]),
      streamed_(knobs["streamed"]),
      threads_(problem.model.is_cpu() ? 1 : knobs["threads"]),
      lanes_(problem.model.is_cpu() ? held_ : knobs["lanes"]) {}

std::optional<std::string_view> Tiling::flaw() const {
  if (lanes_ > held_ || held_ / lanes_ > threads_) return "the threads do not cover the held tile";
  if (down() > streamed_) return "there are more threads than pairs";
  return std::nullopt;
}

int64_t Tiling::width() const { return width_of(problem_.model); }

int64_t Tiling::vector() const {
  const int64_t widest = attention_.operands[Attention::Operand::k].memory.element_bytes() == 4 ? 4 : 8;
  return widest_dividing(std::gcd(attention_.size, attention_.value_size),
                         problem_.model.is_cpu() ? 16 : widest);
}

int64_t Tiling::streamed_step() const {
  if (!problem_.model.is_cpu()) return std::min<int64_t>(4, streamed_ / down());
  return std::min<int64_t>(8, (width() == 8 ? 8 : 16) / (lanes_ / width()));
}

int64_t Tiling::element_step() const {
  if (problem_.model.is_cpu()) return streamed_step();
  const int64_t each = ceil_div(std::min(attention_.size, attention_.value_size), down());
  return widest_dividing(each, 4);
}

int64_t Tiling::streamed_floats(int64_t size) const {
  return streamed_ * (round_up(padded(size), skew()) + skew());
}

int64_t Tiling::registers(const Work& work) const {
  int64_t count = 64 + (lanes_ * (4 + (2 * streamed_ / down())));
  for (const int64_t size : work.summed) count += padded(size) / down() * lanes_;
  return count;
}

Estimate Tiling::estimate(const Work& work) const {
  const CostModel& model = problem_.model;
  const int64_t shared_bytes = work.shared_floats * size_of(DType::float32);
  if (shared_bytes > model.static_shared_bytes()) return "the tiles do not fit in shared memory";
  const int64_t vectors = lanes_ / width();
  const int64_t share = streamed_ / down();

  // For one thread and one tile.
  double products = 0;
  double loads = 0;
  double copied = 0;
  for (const int64_t size : work.multiplied) {
    products += static_cast<double>(share * vectors * size);
    loads += static_cast<double>(share * vectors * size) / reuse_of(streamed_step(), vectors);
  }
  for (const int64_t size : work.summed) {
    const int64_t own = padded(size) / down() * vectors;
    products += static_cast<double>(own * (streamed_ + 2));
    loads += static_cast<double>(own * streamed_) / reuse_of(element_step(), vectors);
  }
  for (const int64_t size : {attention_.size, attention_.value_size})
    copied += static_cast<double>(streamed_ * padded(size)) / static_cast<double>(threads_);
  if (!model.is_cpu() && registers(work) > 224) return "the sums do not fit in registers";

  const double rest = (static_cast<double>(share * vectors) * pair_instructions(attention_)) +
                      static_cast<double>(vectors * (20 + (2 * down()))) +
                      (copied * 6 / static_cast<double>(vector()));
  // A CPU loads beside its multiply-adds, and a GPU's loads from shared memory take up to four floats.
  const double tile =
      rest + (model.is_cpu() ? std::max(products, 1.2 * loads) : products + (loads / 2) + copied);
  const double ends = 4 * copied * static_cast<double>(held_) / static_cast<double>(streamed_);
  const double bytes = attention_bytes(problem_.region);
  const auto warps = static_cast<double>(ceil_div(threads_, 32));
  const auto element = static_cast<double>(attention_.operands[Attention::Operand::k].memory.element_bytes());
  return model.time_us(
      {.blocks = work.blocks.value(),
       .threads = threads_,
       .registers = registers(work),
       .shared_bytes = shared_bytes,
       .instructions = 100 + ends + (work.tiles * tile),
       .round_trips = 2 + (work.tiles * (2 + (copied / static_cast<double>(4 * vector())))),
       .l1_cycles = work.tiles * warps * ((loads / 2) + copied),
       .cache_bytes = static_cast<double>(work.blocks.value() * threads_) * work.tiles * copied * element,
       .memory_bytes = bytes});
}

KernelWriter Tiling::writer(const Work& work, bool holds_keys) const {
  KernelWriter writer(problem_, work.blocks);
  // Left to itself, CUDA's assembler spills registers to make room for one more block.
  writer.define("RESIDENT_BLOCKS", 1);
  writer.extend_reach(max(attention_.rows(), attention_.keys) + std::max(held_, streamed_));
  writer.define("HOLDS_KEYS", holds_keys ? 1 : 0);
  writer.define("HELD", held_);
  writer.define("STREAMED", streamed_);
  writer.define("LANES", lanes_);
  writer.define("WIDTH", width());
  writer.define("STREAMED_STEP", streamed_step());
  writer.define("ELEMENT_STEP", element_step());
  writer.define("SKEW", skew());
  return writer;
}

}  // namespace kernmill::compiler
