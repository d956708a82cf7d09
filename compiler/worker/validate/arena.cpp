#include "compiler/worker/validate/arena.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "core/error.hpp"

namespace kernmill::worker {
namespace {

constexpr int64_t kMiB = 1 << 20;

}  // namespace

std::string describe_bytes(int64_t bytes) {
  if (bytes < kMiB) return fmt::format("{} bytes", bytes);
  const double mebibytes = static_cast<double>(bytes) / kMiB;
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

Arena::Arena(runtime::Device& device)
    : device_(device),
      usual_bytes_(
          std::min({(device.info().is_cpu ? 64 : 1024) * kMiB, device.info().limits.memory_bytes / 64,
                    device.info().limits.max_buffer_bytes})) {}

std::optional<std::vector<Arena::Piece>> Arena::place(std::span<const int64_t> sizes,
                                                      std::optional<int64_t> least_chunk) {
  for (Chunk& chunk : chunks_) chunk.used = 0;
  std::vector<Piece> pieces;
  for (const int64_t size : sizes) {
    auto chunk = std::ranges::find_if(chunks_, [size](const Chunk& c) { return c.bytes - c.used >= size; });
    if (chunk == chunks_.end()) {
      if (!least_chunk) return std::nullopt;
      const int64_t bytes = std::max(size, *least_chunk);
      chunk = chunks_.insert(chunks_.end(), {device_.allocate(bytes), bytes});
    }
    pieces.push_back({chunk->memory, chunk->used});
    chunk->used += size;
  }
  return pieces;
}

std::vector<Arena::Piece> Arena::allocate(std::span<const int64_t> sizes, std::optional<int64_t> cap) {
  const int64_t needed = std::reduce(sizes.begin(), sizes.end());
  if (cap && needed > *cap) {
    throw Error(ErrorCode::device_busy,
                fmt::format("the trial needs {} of device memory, and background work may use {}",
                            describe_bytes(needed), describe_bytes(*cap)));
  }
  if (auto pieces = place(sizes, std::nullopt)) return *std::move(pieces);
  shrink();
  std::optional<int64_t> available = device_.free_bytes();
  const bool roomy = !cap && available.value_or(INT64_MAX) > 2 * needed + 4 * usual_bytes_;
  if (!roomy) {
    chunks_.clear();
    available = device_.free_bytes();
  }
  std::string cause;
  try {
    if (available.value_or(needed) >= needed) return place(sizes, roomy ? usual_bytes_ : 0).value();
    cause = describe_bytes(*available) + " is free now";
  } catch (const runtime::DeviceError& error) {
    if (error.fault() != runtime::Fault::memory) throw;
    cause = fmt::format("less is free now of {} ({})", describe_bytes(device_.info().limits.memory_bytes),
                        error.what());
  }
  chunks_.clear();
  throw Error(ErrorCode::device_busy, fmt::format("the trial needs {} of {}'s memory, and {}",
                                                  describe_bytes(needed), device_.info().id, cause));
}

void Arena::shrink() {
  std::erase_if(chunks_, [this](const Chunk& chunk) { return chunk.bytes > usual_bytes_; });
  chunks_.resize(std::min<size_t>(chunks_.size(), 1));
}

}  // namespace kernmill::worker
