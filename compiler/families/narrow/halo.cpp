#include "compiler/families/narrow/halo.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kMostOctets = 8;

double sector_slowdown(const Slab& slab) {
  const int64_t bytes = slab.parts * slab.part * 16 / slab.chunk;
  const bool shares_sectors = slab.channels_last && slab.count() > 1 && bytes % kSectorBytes != 0;
  return shares_sectors ? 1 + (rates::kSharedSectorBytes / static_cast<double>(bytes)) : 1;
}

void configure_image(ConfigStruct& config, const Image& image, const Slab& slab) {
  config.add_index("channels", slab.channels);
  config.add_index("height", image.pixels[0].extent.value());
  config.add_index("width", image.pixels[1].extent.value());
  config.add_bool("channels_last", slab.channels_last);
  config.add_int("parts", slab.parts);
  config.add_int("part", slab.part);
}

}  // namespace

BlockWork BlockWork::operator+(const BlockWork& other) const {
  return {instructions + other.instructions, round_trips + other.round_trips, l1_cycles + other.l1_cycles,
          products + other.products, cache_bytes + other.cache_bytes};
}

BlockWork BlockWork::operator*(double times) const {
  return {instructions * times, round_trips * times, l1_cycles * times, products * times,
          cache_bytes * times};
}

Halo::Halo(const NarrowShape& shape, const KnobValues& knobs)
    : shape_(shape),
      in_(shape.input_slab(knobs["warps"])),
      out_(shape.output_slab(knobs["warps"])),
      patch_(patch_of(knobs)) {
  for (size_t axis = 0; axis < 2; ++axis) {
    size_[axis] = ((patch_[axis] - 1) * step(axis)) +
                  ((shape.window[axis].kernel - 1) * shape.window[axis].dilation) + 1;
  }
}

std::optional<std::string_view> Halo::objection() const {
  if (octets() > kMostOctets || pieces() * octets() > NarrowShape::kMostWeightWords)
    return "too many registers";
  return std::nullopt;
}

/// Padded so that the banks run on from a row's last window to the next row's first.
int64_t Halo::row_bytes() const {
  constexpr int64_t kAllBanksBytes = 128;
  const int64_t windows = patch_[1] * in_.pixel_bytes();
  return windows + round_up((size_[1] * in_.pixel_bytes()) - windows, kAllBanksBytes);
}

BlockWork Halo::copying(const Slab& slab, Pair pixels) const {
  const bool is_copied = slab.is_copied();
  const auto items = static_cast<double>(ceil_div(pixels[0] * pixels[1] * slab.chunks(), threads()));
  const auto loads = static_cast<double>(slab.has_vectors() ? 1 : std::min(slab.part, slab.chunk));
  const auto batch = static_cast<double>(slab.part < slab.chunk ? 8 : 32 / slab.chunk);

  // What lies together in the tensor is a run, which costs whole sectors and at least a cycle.
  const int64_t channels = slab.parts * slab.part;
  const int64_t run = !slab.channels_last ? pixels[1] : slab.count() > 1 ? channels : pixels[1] * channels;
  const int64_t run_bytes = round_up(run * 16 / slab.chunk, kSectorBytes);
  const int64_t runs = pixels[0] * pixels[1] * channels / run;
  return {.instructions = items * (20 + (3 * loads) + (is_copied ? 0 : 7)),
          .round_trips = is_copied ? 0 : std::ceil(items / batch),
          .l1_cycles = static_cast<double>(runs * ceil_div(run_bytes, 128)) +
                       (is_copied ? 0 : items * static_cast<double>(out_.parts) * (loads + 4)),
          .cache_bytes = static_cast<double>(runs * run_bytes)};
}

BlockWork Halo::multiplying(int64_t pixels) const {
  const int64_t loads = ceil_div(pixels, 16) * ceil_div(pieces(), 2);
  // With an even stride, several of eight pixels share their banks.
  const int64_t conflicts = std::gcd(step(1), 8);
  return {.instructions = static_cast<double>(loads * (2 + octets())),
          .l1_cycles = static_cast<double>(out_.parts * loads * 4 * conflicts),
          .products = static_cast<double>(loads * octets())};
}

Estimate Halo::estimate(const BlockWork& work, double issue_slowdown, ResourceUsage usage) const {
  constexpr double kProductSize = 16 * 8 * 16;
  const CostModel& model = shape_.problem.model;
  if (usage.shared_bytes > model.limits().max_shared_bytes) return "too little shared memory";
  usage.threads = threads();
  usage.instructions = issue_slowdown * work.instructions;
  usage.round_trips = work.round_trips;
  usage.l1_cycles = work.l1_cycles;
  usage.tensor_cycles = rates::kNarrowTensorSlowdown * static_cast<double>(out_.parts) * work.products *
                        kProductSize / model.mma_rate();
  usage.cache_bytes = static_cast<double>(usage.blocks) * work.cache_bytes;
  usage.memory_bytes *= std::max(sector_slowdown(in_), sector_slowdown(out_));
  // A block copies and then multiplies, so only the other blocks of its unit can hide its copying.
  const int64_t together =
      std::min(model.resident_blocks(usage), ceil_div(usage.blocks, model.limits().units));
  return model.time_us(usage) +
         (rates::kExposedShare * model.transfer_us(usage) / static_cast<double>(together));
}

void Halo::configure(ConfigStruct& config) const {
  config.add_bool("transposed", shape_.transposed);
  config.add_int("halo_row_bytes", row_bytes());
  configure_image(config.nested("In"), shape_.in, in_);
  configure_image(config.nested("Out"), shape_.out, out_);
  for (size_t axis = 0; axis < 2; ++axis) {
    ConfigStruct& window = config.nested(axis == 0 ? "H" : "W");
    window.add_int("halo", size_[axis]);
    window.add_index("patch", patch_[axis]);
    window.add_index("taps", shape_.window[axis].kernel);
    window.add_index("stride", shape_.window[axis].stride);
    window.add_index("dilation", shape_.window[axis].dilation);
    window.add_index("pad", shape_.window[axis].pad_begin);
  }
}

}  // namespace kernmill::compiler
