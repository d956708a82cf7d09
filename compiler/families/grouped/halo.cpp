#include "compiler/families/grouped/halo.hpp"

#include <algorithm>
#include <cmath>

namespace kernmill {
namespace {

/// A thread holds a 32nd of its group's filters, or of their sums.
constexpr int64_t kMostWeightWords = 100;
/// Beyond this, a stride or a dilation leaves most of a halo unused.
constexpr int64_t kLongestStep = 4;
constexpr int64_t kSectorBytes = 32;
// Fitted like those of machine.cpp.
constexpr double kHaloIssueSlowdown = 1.5;
constexpr double kExposedShare = 0.5;

/// Patches of about these sizes, but evened out so that the last one is not nearly empty.
Knob patch_knob(std::string_view name, int64_t extent, std::initializer_list<int64_t> sizes) {
  Knob knob{.name = name};
  for (const int64_t size : sizes) knob.values.push_back(ceil_div(extent, ceil_div(extent, size)));
  knob.values.erase(std::ranges::unique(knob.values).begin(), knob.values.end());
  return knob;
}

}  // namespace

std::optional<NarrowGroup> NarrowGroup::of(const Problem& problem, const Convolution& convolution) {
  if (problem.machine.cuda_capability() < 80 || problem.needs_exact_floats()) return std::nullopt;
  const Window& window = convolution.window;
  const Image filter(problem, "w", convolution.layout);
  const NarrowGroup group{filter.c.extent.value(), problem.widest_vector(),
                          window.kernel[0] * window.kernel[1]};
  const bool suits = filter.n.extent.is(group.channels * convolution.groups) &&
                     group.channels % (convolution.layout == Layout::nhwc ? group.chunk : 4) == 0 &&
                     group.pieces() * group.octets() <= kMostWeightWords &&
                     std::ranges::max(window.stride) <= kLongestStep &&
                     std::ranges::max(window.dilation) <= kLongestStep;
  return suits ? std::optional(group) : std::nullopt;
}

BlockWork BlockWork::operator+(const BlockWork& other) const {
  return {instructions + other.instructions, round_trips + other.round_trips, l1_cycles + other.l1_cycles,
          products + other.products, cache_bytes + other.cache_bytes};
}

BlockWork BlockWork::operator*(double times) const {
  return {instructions * times, round_trips * times, l1_cycles * times, products * times,
          cache_bytes * times};
}

Halo::Halo(const WindowShape& shape, const NarrowGroup& group, const Setting& setting)
    : shape_(shape), group_(group), warps_(setting["warps"]), patch_(patch_of(setting)) {
  for (size_t axis = 0; axis < 2; ++axis) {
    size_[axis] = ((patch_[axis] - 1) * step(axis)) +
                  ((shape.window.kernel[axis] - 1) * shape.window.dilation[axis]) + 1;
  }
}

std::vector<Knob> Halo::knobs(const WindowShape& shape, const NarrowGroup& group) {
  constexpr int64_t kMostWarps = 8;
  Knob warps{.name = "warps"};
  for (int64_t count = 1; count <= std::min(kMostWarps, shape.in.c.extent.value() / group.channels); ++count)
    warps.values.push_back(count);
  return {warps, patch_knob("patch_h", shape.out.pixels[0].extent.value(), {2, 4, 8, 16}),
          patch_knob("patch_w", shape.out.pixels[1].extent.value(), {8, 16, 32, 64})};
}

/// Padded so that the banks run on from a row's last window to the next row's first.
int64_t Halo::row_bytes() const {
  constexpr int64_t kAllBanksBytes = 128;
  const int64_t windows = patch_[1] * pixel_bytes();
  return windows + round_up((size_[1] * pixel_bytes()) - windows, kAllBanksBytes);
}

BlockWork Halo::copying(Pair pixels) const {
  const bool channels_last = shape_.inner > 1;
  const bool is_copied = channels_last && group_.chunk == 8;
  const int64_t element_bytes = 16 / group_.chunk;
  const auto rounds = static_cast<double>(ceil_div(pixels[0] * pixels[1], 32));
  const auto loads = static_cast<double>(channels_last ? group_.chunks() : group_.channels);
  const auto chunks = static_cast<double>(group_.chunks());
  // Neighbouring threads take a run of bytes, which costs whole sectors and at least a cycle.
  const int64_t run = channels_last ? 16 * warps_ : element_bytes * pixels[1];
  const auto runs = static_cast<double>(
      pixels[0] * (channels_last ? pixels[1] * group_.chunks() : warps_ * group_.channels));
  return {
      .instructions = rounds * (24 + (3 * loads) + (is_copied ? 0 : 7 * chunks)),
      .round_trips = is_copied ? 0 : std::ceil(rounds / static_cast<double>(ceil_div(32, group_.padded()))),
      .l1_cycles = runs + (is_copied ? 0 : rounds * static_cast<double>(warps_) * (loads + (4 * chunks))),
      .cache_bytes = runs * static_cast<double>(round_up(run, kSectorBytes))};
}

BlockWork Halo::multiplying(int64_t pixels) const {
  const auto loads = static_cast<double>(ceil_div(pixels, 16) * ceil_div(group_.pieces(), 2));
  const auto octets = static_cast<double>(group_.octets());
  // With an even stride, two of eight pixels share their banks.
  const double conflicts = step(1) % 2 == 0 ? 2 : 1;
  return {.instructions = loads * (2 + octets),
          .l1_cycles = static_cast<double>(warps_) * loads * 4 * conflicts,
          .products = loads * octets};
}

double Halo::time_us(const Machine& machine, const BlockWork& work, Demand demand) const {
  constexpr double kProductSize = 16 * 8 * 16;
  demand.threads = 32 * warps_;
  demand.instructions = kHaloIssueSlowdown * work.instructions;
  demand.round_trips = work.round_trips;
  demand.l1_cycles = work.l1_cycles;
  demand.tensor_cycles = static_cast<double>(warps_) * work.products * kProductSize / machine.mma_rate();
  demand.cache_bytes = static_cast<double>(demand.blocks) * work.cache_bytes;
  // A block copies and then multiplies, so only the other blocks of its unit can hide its copying.
  const int64_t together =
      std::min(machine.resident_blocks(demand), ceil_div(demand.blocks, machine.limits().units));
  return machine.time_us(demand) +
         (kExposedShare * machine.transfer_us(demand) / static_cast<double>(together));
}

void Halo::define(KernelWriter& writer) const {
  writer.define("GROUP", group_.channels);
  writer.define("TRANSPOSED", shape_.transposed ? 1 : 0);
  writer.define("HALO_H", size_[0]);
  writer.define("HALO_W", size_[1]);
  writer.define("PIXEL_BYTES", pixel_bytes());
  writer.define("ROW_BYTES", row_bytes());
  shape_.define(writer, patch_);
}

}  // namespace kernmill
