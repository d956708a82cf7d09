#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device.hpp"

namespace kernmill::worker {

/// Device memory kept between trials, since allocating takes longer than most trials do.
class Arena {
 public:
  struct Piece {
    runtime::Memory chunk;
    int64_t offset = 0;
  };

  explicit Arena(runtime::Device& device);

  /// A piece for each size, all of them multiples of Device::kViewAlignment. The last call's pieces are
  /// reused. Throws Error(device_busy) if the device, or `cap`, leaves no room.
  std::vector<Piece> allocate(std::span<const int64_t> sizes, std::optional<int64_t> cap);

  /// Gives back all but one chunk of the usual size.
  void shrink();

 private:
  struct Chunk {
    runtime::Memory memory;
    int64_t bytes = 0;
    int64_t used = 0;
  };

  /// With `least_chunk`, what does not fit gets a new chunk of at least that size; without, it fails.
  std::optional<std::vector<Piece>> place(std::span<const int64_t> sizes, std::optional<int64_t> least_chunk);

  runtime::Device& device_;
  int64_t usual_bytes_;
  std::vector<Chunk> chunks_;
};

/// "1.5 GiB"
std::string describe_bytes(int64_t bytes);

}  // namespace kernmill::worker
