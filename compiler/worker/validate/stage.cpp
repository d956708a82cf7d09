#include "compiler/worker/validate/stage.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/worker/validate/expectation.hpp"

namespace kernmill::worker {
namespace {

// The leading bytes of each are the same kind of value in every float type.
constexpr std::array<uint64_t, 3> kPoisons{0xFFFA5A5A5A5A5A5A, 0x7B7B7B7B7B7B7B7B, 0xFB7B7B7B7B7B7B7B};
// With Poison::nan, fences have values of their own. With the others, they hold the poison.
/// Round an input: a NaN, so that a stray read spoils a result.
constexpr uint64_t kInputFence = 0x7FF9696969696969;
/// Round what is written: a small number, which a stray sum changes.
constexpr uint64_t kOutputFence = 0xA5A5A5A5A5A5A5A5;

uint64_t leading(uint64_t bits, DType dtype) { return bits >> (64 - 8 * size_of(dtype)); }

}  // namespace

uint64_t poison_bits(Poison poison, DType dtype) {
  const bool is_unsigned = to_string(dtype).starts_with("uint");
  if (poison == Poison::negative && is_unsigned) return 0;
  return leading(kPoisons.at(static_cast<size_t>(poison)), dtype);
}

int64_t staged_bytes(const Tensor& tensor) {
  return round_up(tensor.bytes(), runtime::Device::kViewAlignment) + 2 * Stage::kFenceBytes;
}

Stage::Stage(Harness& harness, Arena& arena, std::span<const Plan* const> plans,
             std::optional<int64_t> memory_cap)
    : harness_(harness) {
  const auto find = [this](const Buffer& buffer) {
    return std::ranges::find_if(placed_, [&](const Placed& placed) {
      return placed.buffer.tensor == buffer.tensor && placed.buffer.role == buffer.role;
    });
  };
  std::vector<int64_t> sizes;
  for (const Plan* plan : plans) {
    for (const Buffer& buffer : plan->buffers) {
      if (find(buffer) != placed_.end()) continue;
      placed_.push_back({buffer});
      sizes.push_back(staged_bytes(buffer.tensor));
    }
  }
  const std::vector<Arena::Piece> pieces = arena.carve(sizes, memory_cap);
  for (size_t i = 0; i < placed_.size(); ++i) {
    Placed& placed = placed_[i];
    const Tensor& tensor = placed.buffer.tensor;
    placed.region = {pieces[i].chunk.get(), pieces[i].offset + kFenceBytes, tensor.dtype,
                     element_count(tensor.shape)};
    placed.view = harness.device().view(pieces[i].chunk, placed.region.offset, tensor.bytes());
  }
  paint_fences();
  for (const Plan* plan : plans) {
    runtime::Bindings& bindings = bindings_.emplace_back();
    for (const Buffer& buffer : plan->buffers) bindings[buffer.tensor.name] = find(buffer)->view.get();
  }
}

int64_t Stage::bytes() const {
  int64_t total = 0;
  for (const Placed& placed : placed_) total += staged_bytes(placed.buffer.tensor);
  return total;
}

const Region& Stage::region(size_t plan, const std::string& name) const {
  runtime::MemoryHandle handle = bindings(plan).at(name);
  return std::ranges::find(placed_, handle, [](const Placed& placed) { return placed.view.get(); })->region;
}

std::vector<std::byte> Stage::download(size_t plan, const std::string& name) const {
  const Region& from = region(plan, name);
  std::vector<std::byte> bytes(from.count * size_of(from.dtype));
  harness_.device().read(from.memory, from.offset, bytes);
  return bytes;
}

std::array<Painting, 2> Stage::fences(const Placed& placed) const {
  const Region& region = placed.region;
  const uint64_t own = placed.buffer.role == Role::input ? kInputFence : kOutputFence;
  const uint64_t bits =
      poison_ == Poison::nan ? leading(own, region.dtype) : poison_bits(poison_, region.dtype);
  const auto fence = [&](int64_t offset) {
    return Painting{.region = {region.memory, offset, region.dtype, kFenceBytes / size_of(region.dtype)},
                    .bits = bits};
  };
  return {fence(region.offset - kFenceBytes), fence(region.offset + placed.buffer.tensor.bytes())};
}

Painting Stage::contents(const Placed& placed) const {
  return {placed.region, &patterns_->at(placed.buffer.tensor.name)};
}

void Stage::paint_fences() {
  for (const Placed& placed : placed_) {
    for (const Painting& fence : fences(placed)) harness_.paint(fence);
  }
}

void Stage::fill_inputs(const Patterns& patterns) {
  patterns_ = &patterns;
  for (const Placed& placed : placed_) {
    if (placed.buffer.role == Role::input) harness_.paint(contents(placed));
  }
}

void Stage::reset(Poison poison) {
  if (poison != poison_) {
    look_for_trespass(false);
    poison_ = poison;
    paint_fences();
  }
  for (const Placed& placed : placed_) {
    if (placed.buffer.role == Role::inout) {
      harness_.paint(contents(placed));
    } else if (placed.buffer.role != Role::input) {
      harness_.paint({.region = placed.region, .bits = poison_bits(poison, placed.region.dtype)});
    }
  }
}

std::optional<std::string> Stage::find_trespass() {
  look_for_trespass(true);
  return trespass_;
}

void Stage::look_for_trespass(bool in_inputs_too) {
  if (trespass_) return;
  // Three for each buffer: the fence before, the fence after, and the contents if it is an input.
  std::vector<Painting> paintings;
  for (const Placed& placed : placed_) {
    for (const Painting& fence : fences(placed)) paintings.push_back(fence);
    paintings.push_back(in_inputs_too && placed.buffer.role == Role::input ? contents(placed) : Painting{});
  }
  const std::optional<Harness::Damage> damage = harness_.verify(paintings);
  if (!damage) return;
  const Painting& painting = paintings[damage->painting];
  const Placed& placed = placed_[damage->painting / 3];
  const Tensor& tensor = placed.buffer.tensor;
  const double found = harness_.gather(painting.region, std::array{damage->index}).front();
  if (painting.pattern != nullptr) {
    trespass_ = fmt::format("the kernel wrote to an input: {} was {:.8g} and is now {:.8g}",
                            element_name(tensor, damage->index), painting.pattern->at(damage->index), found);
    return;
  }
  const bool before = damage->painting % 3 == 0;
  trespass_ = fmt::format("the kernel wrote {} of {}: {:.8g} at index {}, where it has {} elements",
                          before ? "before the start" : "past the end", tensor.name, found,
                          damage->index + (before ? -painting.region.count : placed.region.count),
                          placed.region.count);
}

}  // namespace kernmill::worker
