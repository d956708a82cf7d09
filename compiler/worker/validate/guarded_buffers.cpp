#include "compiler/worker/validate/guarded_buffers.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/host_scan.hpp"

namespace kernmill::worker {
namespace {

// The leading bytes of each are the same kind of value in every float type.
constexpr std::array<uint64_t, 3> kPoisons{0xFFFA5A5A5A5A5A5A, 0x7B7B7B7B7B7B7B7B, 0xFB7B7B7B7B7B7B7B};
// With Poison::nan, guards have values of their own. With the others, they hold the poison.
/// Around an input: a NaN, so that a stray read spoils a result.
constexpr uint64_t kInputGuard = 0x7FF9696969696969;
/// Around what is written: a small number, which a stray sum changes.
constexpr uint64_t kOutputGuard = 0xA5A5A5A5A5A5A5A5;

uint64_t leading(uint64_t bits, DType dtype) { return bits >> (64 - 8 * size_of(dtype)); }

/// Added to an aligned address, it leaves no more alignment than the tensor promises.
int64_t misalignment_of(const TensorDesc& tensor) { return tensor.alignment % kFullAlignment; }

}  // namespace

uint64_t poison_bits(Poison poison, DType dtype) {
  const bool is_unsigned = to_string(dtype).starts_with("uint");
  if (poison == Poison::negative && is_unsigned) return 0;
  return leading(kPoisons.at(static_cast<size_t>(poison)), dtype);
}

int64_t guarded_bytes(const TensorDesc& tensor) {
  return round_up(tensor.bytes() + misalignment_of(tensor), runtime::Device::kViewAlignment) +
         2 * GuardedBuffers::kGuardBytes;
}

GuardedBuffers::GuardedBuffers(Harness& harness, Arena& arena, std::span<const Plan* const> plans,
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
      sizes.push_back(guarded_bytes(buffer.tensor));
    }
  }
  const std::vector<Arena::Piece> pieces = arena.allocate(sizes, memory_cap);
  for (size_t i = 0; i < placed_.size(); ++i) {
    Placed& placed = placed_[i];
    const TensorDesc& tensor = placed.buffer.tensor;
    // An OpenCL buffer cannot start at just any address.
    const int64_t shift = harness.device().info().backend == Backend::cuda ? misalignment_of(tensor) : 0;
    placed.span = {pieces[i].chunk.get(), pieces[i].offset + kGuardBytes + shift, tensor.dtype,
                   tensor.span()};
    placed.view = harness.device().view(pieces[i].chunk, placed.span.offset, tensor.bytes());
  }
  fill_guards();
  for (const Plan* plan : plans) {
    runtime::Bindings& bindings = bindings_.emplace_back();
    for (const Buffer& buffer : plan->buffers) bindings[buffer.tensor.name] = find(buffer)->view.get();
  }
}

int64_t GuardedBuffers::bytes() const {
  int64_t total = 0;
  for (const Placed& placed : placed_) total += guarded_bytes(placed.buffer.tensor);
  return total;
}

const DeviceSpan& GuardedBuffers::span(size_t plan, const std::string& name) const {
  runtime::MemoryHandle handle = bindings(plan).at(name);
  return std::ranges::find(placed_, handle, [](const Placed& placed) { return placed.view.get(); })->span;
}

std::vector<std::byte> GuardedBuffers::download(size_t plan, const std::string& name) const {
  const DeviceSpan& from = span(plan, name);
  std::vector<std::byte> bytes(from.count * size_of(from.dtype));
  harness_.device().read(from.memory, from.offset, bytes);
  return bytes;
}

ScanResult GuardedBuffers::scan(const TensorDesc& output, Poison poison,
                                const std::optional<Baseline>& baseline) {
  const DeviceSpan& buffer = span(0, output.name);
  const Placement placement(output);
  const uint64_t bits = poison_bits(poison, output.dtype);
  ScanResult result;
  if (placement.has_gaps()) {
    GappedScan found = scan_on_host(harness_.device(), buffer, placement, bits,
                                    poison_bits(poison_, output.dtype), baseline);
    if (found.written_gap && !out_of_bounds_write_) {
      const uint64_t written = harness_.gather(buffer, std::array{*found.written_gap}).front();
      out_of_bounds_write_ = fmt::format(
          "the kernel wrote out of bounds, in a gap between the elements of {}: {} at offset {}, where its "
          "shape is {} "
          "and its strides are {}",
          output.name, describe_element(output.dtype, written), *found.written_gap, to_string(output.shape),
          to_string(output.strides));
    }
    result = std::move(found.elements);
  } else {
    result = harness_.scan(buffer, bits, baseline);
  }
  if (result.unwritten) result.unwritten = placement.index_at(*result.unwritten);
  for (int64_t& suspect : result.suspects) suspect = placement.index_at(suspect).value();
  return result;
}

std::array<Fill, 2> GuardedBuffers::guards(const Placed& placed) const {
  const DeviceSpan& span = placed.span;
  const uint64_t own = placed.buffer.role == Role::input ? kInputGuard : kOutputGuard;
  const uint64_t bits = poison_ == Poison::nan ? leading(own, span.dtype) : poison_bits(poison_, span.dtype);
  const auto guard = [&](int64_t offset) {
    return Fill{.span = {span.memory, offset, span.dtype, kGuardBytes / size_of(span.dtype)}, .bits = bits};
  };
  return {guard(span.offset - kGuardBytes), guard(span.offset + placed.buffer.tensor.bytes())};
}

Fill GuardedBuffers::contents(const Placed& placed) const {
  return {placed.span, &patterns_->at(placed.buffer.tensor.name)};
}

void GuardedBuffers::fill_guards() {
  for (const Placed& placed : placed_) {
    for (const Fill& guard : guards(placed)) harness_.fill(guard);
  }
}

void GuardedBuffers::fill_inputs(const Patterns& patterns) {
  patterns_ = &patterns;
  for (const Placed& placed : placed_) {
    if (placed.buffer.role == Role::input) harness_.fill(contents(placed));
  }
}

void GuardedBuffers::reset(Poison poison) {
  if (poison != poison_) {
    check_bounds(false);
    poison_ = poison;
    fill_guards();
  }
  for (const Placed& placed : placed_) {
    if (placed.buffer.role == Role::inout) {
      harness_.fill(contents(placed));
    } else if (placed.buffer.role != Role::input) {
      harness_.fill({.span = placed.span, .bits = poison_bits(poison, placed.span.dtype)});
    }
  }
}

std::optional<std::string> GuardedBuffers::find_out_of_bounds_write() {
  check_bounds(true);
  return out_of_bounds_write_;
}

void GuardedBuffers::check_bounds(bool in_inputs_too) {
  if (out_of_bounds_write_) return;
  // Three for each buffer: the guard before, the guard after, and the contents if it is an input.
  std::vector<Fill> fills;
  for (const Placed& placed : placed_) {
    for (const Fill& guard : guards(placed)) fills.push_back(guard);
    fills.push_back(in_inputs_too && placed.buffer.role == Role::input ? contents(placed) : Fill{});
  }
  const std::optional<Harness::Mismatch> mismatch = harness_.verify(fills);
  if (!mismatch) return;
  const Fill& fill = fills[mismatch->fill];
  const Placed& placed = placed_[mismatch->fill / 3];
  const TensorDesc& tensor = placed.buffer.tensor;
  const std::string found =
      describe_element(tensor.dtype, harness_.gather(fill.span, std::array{mismatch->index}).front());
  if (fill.pattern != nullptr) {
    // An offset in a view may hold several elements, or none.
    const std::string place = tensor.strides.empty()
                                  ? element_name(tensor, mismatch->index)
                                  : fmt::format("offset {} of {}", mismatch->index, tensor.name);
    out_of_bounds_write_ = fmt::format("the kernel wrote to an input: {} was {} and is now {}", place,
                                       fill.pattern->describe(mismatch->index, tensor.dtype), found);
    return;
  }
  const bool before = mismatch->fill % 3 == 0;
  out_of_bounds_write_ =
      fmt::format("the kernel wrote {} of {}: {} at index {}, where it has {} elements",
                  before ? "before the start" : "past the end", tensor.name, found,
                  mismatch->index + (before ? -fill.span.count : placed.span.count), placed.span.count);
}

}  // namespace kernmill::worker
